"""Transformer-XL, with the adaptive softmax of the published base models."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _normal(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class Layer(nn.Module):
    def __init__(self, hparams: dict[str, Any]) -> None:
        super().__init__()
        width, inner, self.depth = hparams["d_model"], hparams["d_inner"], hparams["d_head"]
        joined = hparams["n_head"] * self.depth
        self.query, self.position, self.key_and_value = (
            nn.Linear(width, count * joined, bias=False) for count in (1, 1, 2)
        )
        self.output = nn.Linear(joined, width, bias=False)
        self.inner, self.outer = nn.Linear(width, inner), nn.Linear(inner, width)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.drop, self.dropatt = nn.Dropout(hparams["dropout"]), hparams["dropatt"]

    def heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], -1, self.depth).movedim(-2, -3)

    def forward(self, h: Tensor, memory: Tensor, positions: Tensor, biases: Tensor, future: Tensor) -> Tensor:
        query = self.heads(self.query(h))
        keys, values = self.heads(self.key_and_value(torch.cat([memory, h], dim=1))).chunk(2, dim=1)
        content, position = ((query + bias).to(query.dtype) * self.depth**-0.5 for bias in biases)
        by_distance = position @ self.heads(self.position(positions)).mT
        length, size = future.shape
        flat = functional.pad(by_distance, (0, 1)).flatten(2)
        shifted = flat.narrow(2, length - 1, length * size).view(by_distance.shape).masked_fill(future, -1e30)
        if self.dropatt:  # With dropout, the fused function is the slower one on a CPU.
            attended = functional.dropout((content @ keys.mT + shifted).softmax(-1), self.dropatt) @ values
        else:
            attended = functional.scaled_dot_product_attention(content, keys, values, shifted, scale=1.0)
        h = self.attention_norm(h + self.drop(self.output(attended.movedim(1, 2).flatten(2))))
        return self.feed_forward_norm(h + self.drop(self.outer(self.drop(self.inner(h).relu()))))


class TransformerXL(nn.Module):
    def __init__(self, hparams: dict[str, Any], size: int) -> None:
        super().__init__()
        width, count, length, kept = (hparams[name] for name in ("d_model", "n_layer", "tgt_len", "mem_len"))
        self.bounds = [0, *hparams["cutoffs"], size]
        tails = len(hparams["cutoffs"])
        self.table, self.bias = _normal(size, width), nn.Parameter(torch.zeros(size))
        self.cluster_table, self.cluster_bias = _normal(tails, width), _normal(tails)
        self.layers, self.drop = (
            nn.ModuleList(Layer(hparams) for _ in range(count)),
            nn.Dropout(hparams["dropout"]),
        )
        self.biases = _normal(count if hparams["untie_r"] else 1, 2, hparams["n_head"], 1, hparams["d_head"])
        distances = torch.arange(kept + length).flip(0)
        angles = torch.outer(distances, 10_000 ** -(torch.arange(0, width, 2) / width))
        self.sinusoid = nn.Buffer(torch.cat([angles.sin(), angles.cos()], dim=1))
        self.future = nn.Buffer(torch.arange(kept + length) > kept + torch.arange(length)[:, None])
        self.memory: Tensor = nn.Buffer(torch.zeros(count, hparams["batch_size"], kept, width))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        h = self.drop(functional.embedding(batch["inputs"], self.table) * self.table.shape[1] ** 0.5)
        positions, inputs = self.drop(self.sinusoid), []
        for i, layer in enumerate(self.layers):
            inputs.append(h.detach())
            h = layer(h, self.memory[i], positions, self.biases[i % len(self.biases)], self.future)
        self.memory = torch.stack(inputs)  # In every workload the memory is one segment long.
        return self.loss(self.drop(h).flatten(0, 1), batch["targets"].flatten())

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        if len(self.bounds) == 2:
            return functional.cross_entropy(functional.linear(x, self.table, self.bias), targets)
        sizes = [end - start for start, end in itertools.pairwise(self.bounds)]
        tables, biases = self.table.split(sizes), self.bias.split(sizes)
        in_head, total = targets, x.new_zeros(())
        for i in range(1, len(sizes)):
            own = (targets >= self.bounds[i]) & (targets < self.bounds[i + 1])
            logits = functional.linear(x[own], tables[i], biases[i])
            total = total + functional.cross_entropy(logits, targets[own] - self.bounds[i], reduction="sum")
            in_head = torch.where(own, sizes[0] + i - 1, in_head)
        head = functional.linear(
            x, torch.cat([tables[0], self.cluster_table]), torch.cat([biases[0], self.cluster_bias])
        )
        return total / len(x) + functional.cross_entropy(head, in_head)

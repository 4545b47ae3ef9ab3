"""The LSTM translator with additive attention, and its context fed to the next step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Seq2Seq(nn.Module):
    def __init__(self, hparams: dict[str, Any], size: int) -> None:
        super().__init__()
        units, count = hparams["decoder_cell_num_units"], hparams["decoder_num_layers"]
        source_width, target_width = hparams["encoder_embedding_size"], hparams["decoder_embedding_size"]
        self.source_table, self.target_table = (
            nn.Embedding(size, source_width),
            nn.Embedding(size, target_width),
        )
        self.encoder = nn.LSTM(source_width, units, count)
        self.cells = nn.ModuleList(nn.LSTMCell(units + target_width * (i == 0), units) for i in range(count))
        self.start_context = nn.Parameter(torch.zeros(units))
        self.key, self.query = nn.Linear(units, units), nn.Linear(units, units)
        self.score, self.logits = nn.Linear(units, 1, bias=False), nn.Linear(2 * units, size)

    @torch.compiler.disable
    def encode(self, source: Tensor) -> Any:
        """`torch.compile` cannot trace `nn.LSTM`, and on meeting one gives up the rest of its function."""
        return self.encoder(self.source_table(source))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Time is the first axis throughout."""
        memory, finals = self.encode(batch["source"].T)
        keys, states = self.key(memory), list(zip(*finals, strict=True))
        context, outputs = self.start_context.to(memory.dtype).expand_as(memory[0]), []
        for embedded in self.target_table(batch["previous"].T):
            x = torch.cat([embedded, context], dim=1)
            for i, cell in enumerate(self.cells):
                states[i] = cell(x, states[i])
                x = states[i][0]
            context = (self.score(torch.tanh(keys + self.query(x))).softmax(0) * memory).sum(0)
            outputs.append(torch.cat([x, context], dim=1))
        total = functional.cross_entropy(
            self.logits(torch.cat(outputs)), batch["targets"].T.flatten(), reduction="sum"
        )
        return total / len(context)

#!/usr/bin/env bash
# Runs jaxspeech on a Cloud TPU slice. docs/cloud.md is the manual.
set -euo pipefail

usage() {
  cat <<'TEXT'
usage: launch/gcp_tpu.sh COMMAND --name=NAME --zone=ZONE [options] [-- ARGUMENTS OF JAXSPEECH]

  create   Make the slice, and wait until it is ready.
  setup    Install Python and this checkout on every worker.
  run      Start `jaxspeech ARGUMENTS` on every worker, detached.
  logs     Print the first worker's log.
  status   Print the state of the slice and of the job.
  delete   Delete the slice, if this script made it.
  all      All of that. A preempted slice is made again and the job resumed. The slice is deleted
           at the end, after a failure too.

  --project=ID      By default gcloud's own.
  --type=TYPE       For create and all: such as v4-8, v5litepod-8 (or v5e-8), v5p-8, v6e-8.
  --version=NAME    The runtime image; by default the usual one for the type.
  --spot            Cheaper, and may be preempted.
  --queued          Wait in the queue for capacity.
  --worker=N        For logs: another worker, or all.
  --follow          For logs: go on printing.
  --poll=SECONDS    Between looks at the slice. Default: 30.
  --restarts=N      For all: the most times to start again. Default: 20.
  --shared-disk     For all: --output_dir is no bucket, yet it outlives the slice.
  --dry-run         Print every gcloud command, and run none.

Example:
  launch/gcp_tpu.sh all --name=lm --zone=us-west4-a --type=v5e-8 --spot -- \
      train --problem=enwik8 --data_dir=gs://mine/enwik8 --output_dir=gs://mine/run
TEXT
}

say() { printf '%s\n' "$*" >&2; }
refuse() { say "error: $*"; exit 2; }
fail() { say "error: $*"; exit 1; }

# The arguments as one line that any POSIX shell reads back unchanged.
quote() {
  local word line="" mark="'\\''"
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_./:=,@+-]+$ ]] || word="'${word//\'/$mark}'"
    line+="${line:+ }$word"
  done
  printf '%s' "$line"
}

tpus() {
  local call=(gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"} --quiet)
  if $dry_run; then printf '%s\n' "$(quote "${call[@]}")" >&3; else "${call[@]}"; fi
}

on_workers() { tpus tpu-vm ssh "$name" "--worker=$1" "--command=$2"; }
pause() { $dry_run || sleep "$poll"; }

# Sets `state` to GONE, UNKNOWN, or what the cloud calls it, and `owner` to the slice's label.
look() {
  local answer errors fields="state,labels.jaxspeech" kind=tpu-vm
  if $queued; then kind=queued-resources fields="state.state,tpu.nodeSpec[0].node.labels.jaxspeech"; fi
  errors=$(mktemp)
  state=UNKNOWN owner=""
  if answer=$(tpus "$kind" describe "$name" "--format=value($fields)" 2>"$errors"); then
    read -r state owner <<<"$answer"
  elif grep -q NOT_FOUND "$errors"; then
    state=GONE
  else
    cat "$errors" >&2
  fi
  rm -f "$errors"
  if $dry_run; then state=$1 owner=$token; fi
}

is_up() { [[ $state == READY || $state == ACTIVE ]]; }
is_lost() { [[ $state =~ ^(GONE|PREEMPTED|TERMINATED|STOPPED|SUSPENDING|SUSPENDED|DELETING|FAILED)$ ]]; }

create() {
  look GONE
  [[ $state != UNKNOWN ]] || fail "cannot ask about $name; is gcloud logged in?"
  if [[ $state != GONE ]]; then
    [[ $owner == "$token" ]] || refuse "$name exists, and this script did not make it; choose another name"
    say "$name exists already"
  else
    local options=("--accelerator-type=$type" "--labels=jaxspeech=$token")
    if $spot; then options+=(--spot); fi
    # The record comes first, so that a slice is known as ours even if this script is killed.
    $dry_run || { mkdir -p "${record%/*}" && echo "$token $queued" >"$record"; }
    if $queued; then
      tpus queued-resources create "$name" "--node-id=$name" "--runtime-version=$version" "${options[@]}" || return
    else
      tpus tpu-vm create "$name" "--version=$version" "${options[@]}" || return
    fi
  fi
  until look READY && is_up; do
    if is_lost; then say "$name is $state"; return 1; fi
    say "$name is $state; waiting"
    pause
  done
}

delete() {
  local attempt
  for attempt in 1 2 3 4 5; do
    look READY
    if [[ $state == GONE ]]; then
      $dry_run || rm -f "$record"
      return
    elif [[ $state != UNKNOWN && $owner != "$token" ]]; then
      say "error: this script did not make $name, so it does not delete it"
      return 2
    elif [[ $state != UNKNOWN ]]; then
      say "deleting $name"
      if if $queued; then tpus queued-resources delete "$name" --force; else tpus tpu-vm delete "$name"; fi; then
        $dry_run || rm -f "$record"
        return
      fi
    fi
    say "attempt $attempt failed"
    pause
  done
  say "error: $name COULD NOT BE DELETED, and is still being paid for; run this script's delete"
  return 1
}

# The images' own Python may be too old. uv fetches a newer one if so, and installs quickly.
# shellcheck disable=SC2016
readonly INSTALL='set -e
rm -rf jaxspeech-src && mkdir jaxspeech-src && tar -xzf jaxspeech.tar.gz -C jaxspeech-src
python3 -m pip install --quiet --upgrade --target jaxspeech-uv uv
test -x jaxspeech-env/bin/python || jaxspeech-uv/bin/uv venv --quiet --python ">=3.11,<3.13" jaxspeech-env
jaxspeech-uv/bin/uv pip install --quiet --python jaxspeech-env --editable "./jaxspeech-src[tpu]"
echo "installed jaxspeech $(jaxspeech-env/bin/jaxspeech --version)"'

setup() {
  local scratch status=0
  scratch=$(mktemp -d)
  # What git does not ignore goes along, so a folder for --t2t_usr_dir can live in the checkout.
  (cd "$checkout" && { git ls-files -z --cached --others --exclude-standard -- . ':!tests' 2>/dev/null ||
    find jaxspeech experiments setup.cfg pyproject.toml README.md LICENSE -type f -print0; } |
    while IFS= read -r -d '' file; do if [[ -e $file ]]; then printf '%s\0' "$file"; fi; done |
    tar -czf "$scratch/jaxspeech.tar.gz" --null -T -) &&
    tpus tpu-vm scp "$scratch/jaxspeech.tar.gz" "$name:jaxspeech.tar.gz" --worker=all &&
    on_workers all "$INSTALL" || status=$?
  rm -rf "$scratch"
  return "$status"
}

# The job holds a lock for as long as it runs, and leaves its exit status behind.
run() {
  local job
  job="cd jaxspeech-src && ../jaxspeech-env/bin/jaxspeech $(quote "${arguments[@]}"); echo \$? >~/jaxspeech.status"
  on_workers all "exec 9>jaxspeech.lock
flock -n 9 || { echo 'a job is already running' >&2; exit 1; }
rm -f jaxspeech.status
setsid nohup sh -c $(quote "$job") >>jaxspeech.log 2>&1 </dev/null &"
}

# A line for each worker: running, lost, or its exit status.
# shellcheck disable=SC2016
jobs_now() {
  on_workers all 'if flock -n jaxspeech.lock true; then echo "job $(cat jaxspeech.status 2>/dev/null || echo lost)"
else echo "job running"; fi'
}

logs() {
  if $follow; then on_workers "$worker" "tail -n 100 -F jaxspeech.log"; else on_workers "$worker" "cat jaxspeech.log"; fi
}

status() {
  look READY
  $dry_run || echo "slice $state"
  if is_up; then jobs_now; fi
}

# Waits for the job. It returns 0 if that finished, 75 if it should be started again, and 1 if it failed.
watch_job() {
  local jobs silent=0
  while pause; do
    look READY
    if is_lost; then return 75; fi
    jobs=$(jobs_now 2>/dev/null | grep '^job ') || jobs=""
    if $dry_run; then return 0; fi
    if [[ -z $jobs ]]; then
      ((++silent < 20)) || { say "the workers do not answer"; return 1; }
    elif ! grep -q 'job running' <<<"$jobs" || grep -Eqv 'job (running|0|143|lost)$' <<<"$jobs"; then
      if ! grep -qv 'job 0$' <<<"$jobs"; then return 0; fi
      pause # A slice that is being taken away may stop its job before it says so.
      look READY
      if is_lost || grep -Eq 'job (143|lost)$' <<<"$jobs"; then return 75; fi
      return 1
    else
      silent=0
    fi
  done
}

all() {
  local outcome starts=0
  look GONE
  [[ $state == GONE || $state == UNKNOWN ]] || refuse "$name exists already; delete it, or choose another name"
  trap 'outcome=$?; trap "" INT TERM HUP; delete || outcome=1; exit "$outcome"' EXIT
  trap 'exit 130' INT TERM HUP
  create || fail "cannot create $name"
  while true; do
    outcome=0
    if setup && run; then watch_job || outcome=$?; else look READY; if is_lost; then outcome=75; else outcome=1; fi; fi
    if ((outcome != 75)); then break; fi
    ((++starts <= restarts)) || fail "gave up after $restarts restarts; the same command resumes"
    say "the job was stopped, and the slice is $state; starting again"
    if is_lost; then
      delete || exit 1
      until create; do
        ((++starts <= restarts)) || fail "cannot create $name again; the same command resumes"
        delete || exit 1
        pause
      done
    fi
  done
  on_workers "$( ((outcome)) && echo all || echo 0)" "tail -n 30 jaxspeech.log" || true
  ((outcome == 0)) || fail "the job failed"
  $dry_run || say "the job has finished"
}

command=${1:-}
name="" zone="" project="" type="" version="" worker=0 poll=30 restarts=20 arguments=()
spot=false queued=false follow=false dry_run=false shared_disk=false
case $command in
  create | setup | run | logs | status | delete | all) shift ;;
  -h | --help | help) usage; exit ;;
  *) usage >&2; exit 2 ;;
esac
while (($#)); do
  option=$1
  shift
  case $option in
    --) arguments=("$@"); break ;;
    --name=* | --zone=* | --project=* | --type=* | --version=* | --worker=* | --poll=* | --restarts=*)
      option=${option#--}
      printf -v "${option%%=*}" '%s' "${option#*=}" ;;
    --spot | --queued | --follow | --dry[-_]run | --shared[-_]disk)
      option=${option#--}
      printf -v "${option//-/_}" true ;;
    -h | --help) usage; exit ;;
    *) refuse "unknown option $option; options are written --name=value, and jaxspeech's own follow --" ;;
  esac
done

[[ $name =~ ^[a-z]([a-z0-9-]*[a-z0-9])?$ ]] || refuse "--name must be given, in lower-case letters, digits and hyphens"
[[ $zone =~ ^[a-z0-9-]+$ ]] || refuse "--zone must be given, as in --zone=us-west4-a"
[[ $poll =~ ^[0-9]+$ && $restarts =~ ^[0-9]+$ ]] || refuse "--poll and --restarts take whole numbers"
if [[ $command == create || $command == all ]]; then
  type=${type/#v5e-/v5litepod-}
  case $type in
    v4-*) usual=tpu-ubuntu2204-base ;;
    v5litepod-*) usual=v2-alpha-tpuv5-lite ;;
    v5p-*) usual=v2-alpha-tpuv5 ;;
    v6e-*) usual=v2-alpha-tpuv6e ;;
    *) [[ $type && $version ]] || refuse "--type must be like v4-8, v5e-8, v5p-8 or v6e-8, or come with --version" ;;
  esac
  version=${version:-$usual}
fi
if [[ $command == run || $command == all ]]; then
  ((${#arguments[@]})) || refuse "give jaxspeech's arguments after --, as in: -- train --problem=..."
  kept=' --output[-_]dir[= ]gs://'
  if [[ $command == all && ! " ${arguments[*]}" =~ $kept ]] && ! $shared_disk; then
    refuse "the slice's disks are deleted with it, so give --output_dir=gs://..., or --shared-disk"
  fi
fi
$dry_run || command -v gcloud >/dev/null || refuse "gcloud is not installed"

exec 3>&1
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# A slice is ours if its label is the random token in its record on this machine.
record=${XDG_STATE_HOME:-$HOME/.local/state}/jaxspeech/slices/${zone}_$name
token=$(od -An -N8 -tx1 /dev/urandom | tr -d ' \n')
if [[ -f $record ]]; then
  read -r token was_queued <"$record"
  if $was_queued; then queued=true; fi
fi
"$command"

"""Sending lines of metrics to TensorBoard and to Weights & Biases."""

import struct
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from uuid import uuid4

from jaxrl.errors import UsageError, import_extra
from jaxrl.runs.spec.options import RunOptions
from jaxrl.runs.store.folder import KEY_COLUMNS
from jaxrl.runs.store.metrics_file import Line

Listener = Callable[[Any], Any]

_WANDB_ID = ".wandb-id"


def check_loggers(options: RunOptions) -> None:
    """Refuse a logger whose extra is missing, or a project that cannot exist."""
    if options.tensorboard:
        import_extra("tensorboardX", purpose="TensorBoard logging", extra="tensorboard")
    if options.wandb:
        import_extra("wandb", purpose="Weights & Biases logging", extra="wandb")
        project = options.wandb.split("/", 1)[-1]
        if set(project) & set("/\\#?%:") or not 0 < len(project) <= 128:
            raise UsageError(
                f"wandb must be PROJECT or TEAM/PROJECT, without \\#?%:, not {options.wandb!r}"
            )


def open_loggers(
    stack: ExitStack, options: RunOptions, folder: Path, config: Mapping[str, Any]
) -> list[Listener]:
    """The listeners that the options ask for. `stack` closes them."""
    listeners = [_tensorboard(folder)] if options.tensorboard else []
    return listeners + ([_wandb(stack, options.wandb, folder, config)] if options.wandb else [])


def _values(line: Line) -> dict[str, Any]:
    return {name: x for name, x in line.items() if name not in KEY_COLUMNS and x is not None}


def _tensorboard(folder: Path) -> Listener:
    """It appends to each run's file, since a `SummaryWriter` a run holds threads and open files."""
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.record_writer import masked_crc32c
    from tensorboardX.summary import scalar

    name = f"events.out.tfevents.{time.time():.6f}.jaxrl"

    def checked(data: bytes) -> bytes:
        return data + struct.pack("<I", masked_crc32c(data))

    def write(line: Line) -> None:
        path = folder / "tensorboard" / f"run-{line['run']}" / name
        contents = [{"summary": scalar(*pair)} for pair in _values(line).items()]
        if not path.exists():  # A start hides what a killed run wrote past its checkpoint.
            path.parent.mkdir(parents=True, exist_ok=True)
            start = {"session_log": SessionLog(status=SessionLog.START)}
            contents = [{"file_version": "brain.Event:2"}, start, *contents]
        with path.open("ab") as file:
            for content in contents:
                data = Event(
                    wall_time=time.time(), step=line["step"], **content
                ).SerializeToString()
                file.write(checked(struct.pack("<Q", len(data))) + checked(data))

    return write


def _wandb(stack: ExitStack, place: str, folder: Path, config: Mapping[str, Any]) -> Listener:
    """A run folder is one run of Weights & Biases, however often it resumes."""
    import wandb

    team, _, project = place.rpartition("/")
    id_file = folder / _WANDB_ID
    if not id_file.exists():
        id_file.write_text(uuid4().hex[:12])
    try:
        session = wandb.init(
            entity=team or None,
            project=project,
            id=id_file.read_text().strip(),
            resume="allow",
            name=folder.name,
            dir=folder,
            config=dict(config),
            allow_val_change=True,
            reinit="create_new",  # A run that the caller has open stays theirs.
        )
    except wandb.Error as error:
        raise UsageError(
            f"Weights & Biases refused {place}: {error}; or give --no-wandb"
        ) from error
    session.define_metric("*", step_metric="step")
    stack.callback(session.finish)

    def write(line: Line) -> None:
        values = {f"run-{line['run']}/{name}": value for name, value in _values(line).items()}
        session.log({"step": line["step"], **values})

    return write

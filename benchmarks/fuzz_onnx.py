"""Damage ONNX models at random, and check that each gives an estimate or an InputError, quickly and in capped memory.

Run it from the checkout: python -m benchmarks.fuzz_onnx --seconds 60
"""

import random
import resource
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import onnx
from google.protobuf.message import Message

import mma_sim
from tests.onnx_random import random_model

CASES = Path(__file__).parents[1] / "tests" / "onnx_cases"
MEMORY_CAP_BYTES = 4 * 2**30
SLOW_S = 5
INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, 9, 11, 64, -1, -1, -2, -5, 2**16, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e-30, 1e30, float("inf"), float("nan")]
OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def messages_in(message: Message) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from messages_in(item)


def other_value(old: Any, words: list[str], draw: random.Random) -> Any:
    if isinstance(old, bytes):
        cut = draw.randrange(len(old) + 1) // 8 * 8
        return old[:cut] + draw.choice(INTEGERS).to_bytes(8, "little", signed=True) + old[cut + 8 :]
    return draw.choice({int: INTEGERS, float: FLOATS}.get(type(old), words))


def change_a_field(model: onnx.ModelProto, draw: random.Random) -> None:
    """Replace, drop or repeat one value anywhere in the model."""
    words = ["", "unknown", *[name for node in model.graph.node for name in (*node.input, *node.output)]]
    message = draw.choice([message for message in messages_in(model) if message.ListFields()])
    field, value = draw.choice(message.ListFields())
    if isinstance(value, Message) or draw.random() < 0.1:
        message.ClearField(field.name)
    elif isinstance(value, int | float | str | bytes):
        setattr(message, field.name, other_value(value, words, draw))
    elif draw.random() < 0.25:
        value.append(draw.choice(value))
    elif field.message_type or draw.random() < 0.25:
        del value[draw.randrange(len(value))]
    else:
        value[draw.randrange(len(value))] = other_value(value[0], words, draw)


def damaged(content: bytes, draw: random.Random) -> bytes:
    if draw.random() < 0.2:
        flipped = bytearray(content)
        for _ in range(draw.randint(1, 3)):
            flipped[draw.randrange(len(flipped))] = draw.randrange(256)
        return bytes(flipped)
    model = onnx.load_from_string(content)
    for _ in range(draw.randint(1, 3)):
        try:
            if model.graph.node and draw.random() < 0.25:
                draw.choice(model.graph.node).op_type = draw.choice(OPS)
            else:
                change_a_field(model, draw)
        except ValueError:  # protobuf refuses a number that the field cannot hold
            continue
    return model.SerializeToString()


def outcome(path: Path) -> str:
    started = time.process_time()
    try:
        mma_sim.estimate(path)
        result = "estimate"
    except mma_sim.InputError:
        result = "clear error"
    except Exception as error:
        frame = [frame for frame in traceback.extract_tb(error.__traceback__) if "mma_sim" in frame.filename][-1]
        return f"FAULT {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    return "FAULT slow" if time.process_time() - started > SLOW_S else result


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", default=60, help="How long to run, in CPU time.")
@click.option("--seed", default=0)
def main(models: tuple[Path, ...], seconds: int, seed: int) -> None:
    originals = [path.read_bytes() for path in models or sorted(CASES.glob("*.onnx"))]
    originals += [] if models else [random_model(seed * 100 + index)[0].SerializeToString() for index in range(100)]
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    draw, folder, counts = random.Random(seed), Path(tempfile.mkdtemp(prefix="fuzz_onnx_")), Counter[str]()
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        path = folder / "current.onnx"
        path.write_bytes(damaged(draw.choice(originals), draw))
        result = outcome(path)
        if result.startswith("FAULT") and result not in counts:
            click.echo(f"{result}: {path.rename(folder / f'fault{len(counts)}.onnx')}")
        counts[result] += 1
    click.echo("\n".join(f"{count:8,}  {result}" for result, count in counts.most_common()))
    raise SystemExit(any(result.startswith("FAULT") for result in counts))


if __name__ == "__main__":
    main()

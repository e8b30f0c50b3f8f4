"""Compile model.onnx for the C7x, calibrating its quantisation on a folder of typical images.

Run it on a PC with TI's edgeai-tidl-tools, with SOC and TIDL_TOOLS_PATH set. It reads options.json and settings.json,
and writes artifacts/. A model with other inputs than one image takes .npz files, with an array for each input.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

FOLDER = Path(__file__).resolve().parent
PROVIDER = "TIDLCompilationProvider"
IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
FRAMES = "advanced_options:calibration_frames"
META_ARCHITECTURE = "object_detection:meta_layers_names_list"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of images like those that the model will see")
    parser.add_argument("--overwrite", action="store_true", help="delete the artifacts of an earlier compile")
    parser.add_argument("--cpu", action="store_true", help="try the images without TI's tools; compiles nothing")
    arguments = parser.parse_args()
    settings = json.loads((FOLDER / "settings.json").read_text())
    options = json.loads((FOLDER / "options.json").read_text())
    frames = [read_frame(path, settings) for path in frame_files(arguments.images, options[FRAMES], settings)]
    if arguments.cpu:
        run(frames, ["CPUExecutionProvider"], [{}])
        print(f"Ran {len(frames)} frames on the CPU. Nothing was compiled.")
        return

    check_tools(settings)
    artifacts = FOLDER / options["artifacts_folder"]
    if artifacts.exists() and any(artifacts.iterdir()):
        if not arguments.overwrite:
            sys.exit(f"TIDL needs {artifacts} to be empty. Move it away, or give --overwrite to delete it.")
        shutil.rmtree(artifacts)
    artifacts.mkdir(exist_ok=True)
    sources = ["model.onnx", "options.json"]
    if META_ARCHITECTURE in options:
        sources.append(options[META_ARCHITECTURE])
        options[META_ARCHITECTURE] = str(FOLDER / options[META_ARCHITECTURE])
    options.update(tidl_tools_path=os.environ["TIDL_TOOLS_PATH"], artifacts_folder=str(artifacts))
    options[FRAMES] = len(frames)  # TIDL compiles when it has seen this many
    run(frames, [PROVIDER, "CPUExecutionProvider"], [options, {}])
    if settings["predicted_subgraphs"] and not any(artifacts.glob("*.bin")):
        sys.exit(f"TIDL wrote no network into {artifacts}. Its messages above should say why.")

    # For time_model.py: a real frame, since a detector's time depends on it, and what the artifacts were made from.
    np.savez(artifacts / "frame.npz", *frames[0].values())
    hashes = {name: hashlib.sha256((FOLDER / name).read_bytes()).hexdigest() for name in sources}
    (artifacts / "compiled_from.json").write_text(json.dumps(hashes))
    print(f"Compiled on {len(frames)} frames. Copy {FOLDER} to the board, and run time_model.py there.")


def frame_files(folder: Path, most: int, settings: dict[str, Any]) -> list[Path]:
    """Up to `most`, spread evenly over the folder, since neighbours are often frames of one scene."""
    takes_images = settings["image"] and len(settings["inputs"]) == 1
    suffixes = (".npz", *IMAGE_SUFFIXES) if takes_images else (".npz",)
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in suffixes)
    if not paths:
        sys.exit(f"{folder} is not a folder with {'images' if takes_images else '.npz files'} in it.")
    count = min(most, len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def read_frame(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    inputs, image = settings["inputs"], settings["image"]
    try:
        if path.suffix.lower() == ".npz":
            arrays = np.load(path)
        else:
            arrays = {image["input"]: read_image(path, inputs[image["input"]]["shape"], image)}
        return {
            name: np.broadcast_to(arrays[name], each["shape"]).astype(each["dtype"], order="C")
            for name, each in inputs.items()
        }
    except (OSError, KeyError, ValueError) as error:
        sys.exit(f"Cannot read {path}: {error}")


def read_image(path: Path, shape: list[int], image: dict[str, Any]) -> Any:
    """RGB or grey, stretched to the input's size. Change this if your application crops, pads or uses BGR."""
    channels_first = image["channel_axis"] == 1
    height, width = shape[2:] if channels_first else shape[1:3]
    with Image.open(path) as file:
        picture: Any = file.convert("RGB" if shape[image["channel_axis"]] == 3 else "L")
    pixels = np.atleast_3d(picture.resize((width, height)))
    values = (pixels - np.array(image["mean"])) * np.array(image["scale"])
    return values.transpose(2, 0, 1) if channels_first else values


def check_tools(settings: dict[str, Any]) -> None:
    if PROVIDER not in onnxruntime.get_available_providers():
        release = settings["deployment"]["tidl"]
        sys.exit(f"This onnxruntime has no {PROVIDER}. Use the one from TI's edgeai-tidl-tools, release {release}.")
    if not os.environ.get("TIDL_TOOLS_PATH"):
        sys.exit("Set TIDL_TOOLS_PATH to the folder of TI's tools.")
    if os.environ.get("SOC", "").lower() not in settings["soc_names"]:
        sys.exit(f"Set SOC to TI's name for the SoC that these options are for: {', '.join(settings['soc_names'])}.")


def run(frames: list[dict[str, Any]], providers: list[str], provider_options: list[dict[str, Any]]) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # TIDL sees the file's nodes
    session = onnxruntime.InferenceSession(str(FOLDER / "model.onnx"), options, providers, provider_options)
    session.disable_fallback()
    if providers[0] not in session.get_providers():
        sys.exit(f"onnxruntime could not start {providers[0]}. Its messages above should say why.")
    for frame in frames:
        session.run(None, frame)


if __name__ == "__main__":
    main()

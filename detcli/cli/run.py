"""`detcli run`: a model and photos into tensors, a config and results."""

import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from detcli import inputs
from detcli.batch.checksums import file_checksum
from detcli.batch.folder import Mode
from detcli.batch.job import STANDARD_OUTPUT, Job, settled
from detcli.cli import batch_run, options, terminal
from detcli.cli.verdicts import check_lines, verdict_line
from detcli.config.loading import build_config, load_config
from detcli.config.overrides import split_key
from detcli.errors import DetcliError, first_few, plural
from detcli.files.guard import spare_inputs, suspended
from detcli.importers.draft import Draft, lookup
from detcli.importers.saving import arrays_on_disk, expect_beside, save_draft
from detcli.models.network import Network
from detcli.run.folder import RunFolder
from detcli.run.from_photos import NoRecipeError, Request, configure
from detcli.run.photo_set import PhotoSet
from detcli.run.runner import Runner
from detcli.run.saved_config import must_write
from detcli.verdict import passes

_LARGE_RUN = 100e6  # bytes on the disk, from which they are told beforehand


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx or .tflite file.")],
    photos: Annotated[
        list[str],
        typer.Argument(metavar="PHOTOS", help="Photos, folders or globs; - reads paths from standard input."),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The folder for tensors, config and results, or - for JSON Lines on standard output.",
        ),
    ],
    source: Annotated[
        str | None,
        typer.Option("--config", "-c", metavar="FILE|PRESET", help="A YAML config or a preset. Default: guess one."),
    ] = None,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="Also take the photos in subfolders.")] = False,
    no_tensors: Annotated[bool, typer.Option("--no-tensors", help="Do not save the model's outputs.")] = False,
    tensors: Annotated[
        list[str] | None,
        typer.Option("--tensor", metavar="NAME", help="Cut the model at this inner tensor, and save it. Repeatable."),
    ] = None,
    save_inputs: Annotated[
        bool, typer.Option("--save-inputs", help="Also save the prepared inputs as .raw, with an input list.")
    ] = False,
    input_size: options.InputSizeOption = None,
    settings: options.SetOption = None,
    formats: batch_run.FormatsOption = None,
    annotate: batch_run.AnnotateOption = None,
    jobs: batch_run.JobsOption = None,
    engine: batch_run.EngineOption = None,
    resume: batch_run.ResumeOption = False,
    overwrite: batch_run.OverwriteOption = False,
    shard: batch_run.ShardOption = None,
    quiet: batch_run.QuietOption = False,
) -> None:
    """Run an ONNX or TFLite model on photos, and save its tensors, its config and the detections."""
    started = time.monotonic()
    mode, part = batch_run.choose_mode(resume, overwrite), batch_run.parse_shard(shard)
    overrides = options.overrides_from(settings, {"model.input_size": options.parse_size(input_size)})
    if fixed := [key for key in overrides if split_key(key)[0] == "input" and split_key(key) != ("input", "sizes")]:
        raise DetcliError(f"`run` takes its input from PHOTOS, so {fixed[0]} cannot be set.", "leave that --set out.")
    batch_run.check_streaming(output, resume, annotate, formats, save_inputs)
    inputs.note(model)
    folder = None if output == STANDARD_OUTPUT else RunFolder(output, not no_tensors, save_inputs)
    photo_set = PhotoSet(photos, recursive)
    if folder and not part and (mode == "new" or (mode == "resume" and not os.path.exists(folder.config))):
        folder.check_free()
    request = Request(model=model, photos=photo_set, source=source, overrides=overrides, tensors=tensors or ())
    try:
        network, draft = configure(request)
    except NoRecipeError as error:
        raise _with_tensors_saved(error, folder) from None
    _point_at_input(draft, request, folder)
    flags = {"output.path": output, "output.formats": formats or None, "output.annotate": annotate}
    for_this_run = options.overrides_from((), flags | {"input.images": photo_set.folder})

    with arrays_on_disk(draft) as paths:
        config = build_config(draft.tree, paths | for_this_run)
        runner = Runner(network, config, photo_set, folder)
        job = Job(config, engine, part, runner.sources())
        job.checksums = _checksums(network, job, save_inputs, no_tensors)
        _report(draft, photo_set, save_inputs, quiet)
        filling = None
        if folder:
            writes_config = must_write(draft, folder.config, source, mode)
            earlier = _check_folder(folder, job, mode)
            _tell_of_disk(job, runner, quiet)
            filling = _filling(folder, job, draft if writes_config else None, for_this_run, earlier, quiet)
        status = batch_run.run_job(job, mode, started, jobs, quiet, around=filling)
    is_sure = passes(draft.judgement.verdict)
    if not (quiet and is_sure):
        terminal.note(verdict_line(draft.judgement, "run"))
    raise typer.Exit(status if is_sure else 1)


def _with_tensors_saved(error: NoRecipeError, folder: RunFolder | None) -> DetcliError:
    """Leave the first tensors for `inspect` and `init`, unless they would mix with those of an earlier run."""
    if not (folder and folder.saves_tensors) or os.path.lexists(folder.tensors):
        return error
    for frame_id, tensors in error.tensors.items():
        folder.save_tensors(frame_id, tensors)
    saved = f"The first tensors are in {folder.tensors}, for `detcli inspect`; run again with --overwrite."
    return DetcliError(error.message, f"{error.hint} {saved}" if error.hint else saved)


def _point_at_input(draft: Draft, request: Request, folder: RunFolder | None) -> None:
    """Give the config this run's photos and tensors, in place of those that it was written for."""
    draft.override({key: value for key, value in request.overrides.items() if split_key(key) == ("input", "sizes")})
    tensors = folder.tensors if folder and folder.saves_tensors else None
    given = {"path": tensors, "images": request.photos.folder, "sizes": lookup(draft.tree, "input.sizes")}
    draft.tree["input"] = {key: path for key, path in given.items() if path}
    (draft.tree.get("output") or {}).pop("path", None)
    if folder:
        expect_beside(draft, folder.config)


def _checksums(network: Network, job: Job, save_inputs: bool, no_tensors: bool) -> dict[str, int]:
    """Return what a resumed run and the other shards must share, beside the config."""
    if job.folder is None:
        return {}
    return {
        "the model": zlib.crc32(repr(list(map(file_checksum, network.files))).encode()),
        "preprocess": zlib.crc32(repr(job.config.preprocess).encode()),
        "--tensor": zlib.crc32(repr(list(network.outputs)).encode()),
        "--save-inputs": int(save_inputs),
        "--no-tensors": int(no_tensors),
    }


def _check_folder(folder: RunFolder, job: Job, mode: Mode) -> list[str]:
    """Refuse a folder that this run may not fill, and return the earlier run's files that it is to remove."""
    every, own = {source.id for source in job.sources}, {source.id for chunk in job.chunks for source in chunk.sources}
    spare_inputs([folder.input_list] if folder.saves_inputs else [])
    if job.shard and own and mode == "new":
        folder.check_free(own)
    if mode != "overwrite":
        return []
    if others := folder.others_files(every):
        terminal.warn(
            f"{folder.tensors} keeps {plural(len(others), 'file')} that `run` did not write, such as {min(others)}. "
            "Move such files away, or other commands will read them as this run's frames."
        )
    return folder.earlier_files(job.folder or folder.path, every - own)


@contextmanager
def _filling(
    folder: RunFolder, job: Job, draft: Draft | None, for_this_run: dict[str, object], earlier: list[str], quiet: bool
) -> Iterator[None]:
    """Make the first changes to the folder. It is locked by now, and nothing can refuse the run any more."""
    with suspended():
        if draft:
            save_draft(draft, folder.config, overwrite=True)
        job.config = settled(load_config(folder.config, for_this_run))  # for the record: it names the saved anchors
    if not quiet:
        tensors = f"; the tensors go to {os.path.join(folder.tensors, '')}" if folder.saves_tensors else ""
        terminal.note(folder.config + tensors, "config", "bold")
    with folder.filling(earlier):
        yield


def _tell_of_disk(job: Job, runner: Runner, quiet: bool) -> None:
    """The first photo stands for all. Its annotated picture and its copy in the gallery are each about its size."""
    frames = sum(chunk.size for chunk in job.chunks)
    pictures = 2 * os.path.getsize(job.first_source.place) if job.config.output.annotate else 0
    if (needed := frames * (runner.frame_bytes + pictures)) < _LARGE_RUN:
        return
    from rich.filesize import decimal

    place = Path(job.folder or "").absolute()
    free = shutil.disk_usage(next(folder for folder in (place, *place.parents) if folder.exists())).free
    message = f"{plural(frames, 'photo')} need about {decimal(needed)} of disk, and {decimal(free)} are free."
    if runner.folder and runner.folder.saves_tensors:
        message += " --no-tensors leaves the tensors out."
    if needed > free:
        terminal.warn(message)
    elif not quiet:
        terminal.note(message, "disk", "bold")


def _report(draft: Draft, photos: PhotoSet, save_inputs: bool, quiet: bool) -> None:
    if left_out := sorted(photos.left_out, key=lambda path: (not path.endswith("/"), path)):
        listed = first_few(left_out)
        subfolders = " --recursive takes the subfolders too." if left_out[0].endswith("/") else ""
        terminal.warn(f"subfolders, hidden photos and files that cannot be read are left out: {listed}.{subfolders}")
    if odd := next((name for name in photos.ids if save_inputs and re.search(r"\s|:=|\\", name)), None):
        terminal.warn(f'an input list cannot hold a space, := or \\ in a name. Rename photos such as "{odd}".')
    for warning in draft.warnings:
        if warning.message != draft.judgement.reason:
            terminal.warn(warning.message)
    if not quiet:
        for remark in draft.remarks:
            terminal.note(remark.message)
        for line in check_lines(draft.unknown, draft.judgement):
            terminal.note(line, "check", "bold yellow")

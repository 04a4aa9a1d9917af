"""`detcli run`: a model and photos into tensors, a config and results."""

import os
import re
import tempfile
import time
import zlib
from typing import Annotated

import typer

from detcli import inputs
from detcli.batch.checksums import file_checksum
from detcli.batch.folder import Mode
from detcli.batch.job import Job, settled
from detcli.cli import batch_run, options, terminal
from detcli.config.loading import build_config, load_config
from detcli.config.overrides import split_key, to_plain
from detcli.errors import DetcliError, plural
from detcli.files.guard import suspended
from detcli.importers.draft import Draft, lookup
from detcli.importers.saving import arrays_on_disk, save_draft
from detcli.readers.results.identity import differences, identity
from detcli.run.folder import RunFolder
from detcli.run.from_photos import NoRecipeError, Request, configure
from detcli.run.photo_set import PhotoSet
from detcli.run.runner import Runner


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx or .tflite file.")],
    photos: Annotated[
        list[str], typer.Argument(metavar="PHOTOS", help="A folder of photos, or some photos from one folder.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder for tensors, config and results.")
    ],
    source: Annotated[
        str | None,
        typer.Option("--config", "-c", metavar="FILE|PRESET", help="A YAML config or a preset. Default: guess one."),
    ] = None,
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
    inputs.note(model)
    folder, photo_set = RunFolder(output, save_inputs), PhotoSet(photos)
    if not part and (mode == "new" or (mode == "resume" and not os.path.exists(folder.config))):
        folder.check_free()
    request = Request(model=model, photos=photo_set, source=source, overrides=overrides, tensors=tensors or ())
    try:
        network, draft = configure(request)
    except NoRecipeError as error:
        raise _with_tensors_saved(error, folder) from None
    flags = {"output.path": output, "output.formats": formats or None, "output.annotate": annotate}
    for_this_run = options.overrides_from((), flags | {"input.images": photo_set.folder})
    with arrays_on_disk(draft) as paths:  # options that do not go together are refused before anything is written
        settled(build_config(draft.tree, paths | for_this_run))
    _save_config(draft, request, folder, mode)
    _check_photos(photo_set, save_inputs)
    _report(draft, folder, quiet)

    config = load_config(folder.config, for_this_run)
    job = Job(config, engine, part, Runner(network, config, photo_set, folder).sources())
    job.checksums = {
        "the model": zlib.crc32(repr(list(map(file_checksum, network.files))).encode()),
        "preprocess": zlib.crc32(repr(config.preprocess).encode()),
        "--tensor": zlib.crc32(repr(list(network.outputs)).encode()),
        "--save-inputs": int(save_inputs),
    }
    own = {source.id for chunk in job.chunks for source in chunk.sources}
    if part and own and mode == "new":
        folder.check_free(own)
    if mode == "overwrite" and (others := folder.others_files(photo_set.ids)):
        terminal.warn(
            f"{folder.tensors} keeps {plural(len(others), 'file')} that `run` did not write, such as {min(others)}. "
            "Move such files away, or other commands will read them as this run's frames."
        )
    batch_run.run_job(job, mode, started, jobs, quiet, around=folder.filling(mode, set(photo_set.ids) - own))


def _with_tensors_saved(error: NoRecipeError, folder: RunFolder) -> DetcliError:
    """Leave the first tensors for `inspect` and `init`, unless they would mix with those of an earlier run."""
    if os.path.lexists(folder.tensors):
        return error
    for frame_id, tensors in error.tensors.items():
        folder.save(frame_id, (), tensors)
    saved = f"The first tensors are in {folder.tensors}, for `detcli inspect`; run again with --overwrite."
    return DetcliError(error.message, f"{error.hint} {saved}" if error.hint else saved)


def _save_config(draft: Draft, request: Request, folder: RunFolder, mode: Mode) -> None:
    """Write the config with its input in the run's folder, unless the one that is there must stay."""
    draft.override({key: value for key, value in request.overrides.items() if split_key(key) == ("input", "sizes")})
    sizes = lookup(draft.tree, "input.sizes")
    draft.tree["input"] = {"path": folder.tensors, "images": request.photos.folder}
    if sizes:
        draft.set("input.sizes", sizes)
    (draft.tree.get("output") or {}).pop("path", None)
    exists, source = os.path.isfile(folder.config), request.source or ""
    is_source = exists and os.path.isfile(source) and os.path.samefile(source, folder.config)
    if is_source or (exists and mode != "overwrite"):
        _check_same(draft, folder.config, mode, is_source)
    else:
        save_draft(draft, folder.config, overwrite=True)


def _check_same(draft: Draft, path: str, mode: Mode, is_source: bool) -> None:
    """A resumed run and a second shard keep the folder's config, so it must be the one that they would write."""
    with suspended(), tempfile.TemporaryDirectory(prefix="detcli-run-") as scratch:
        save_draft(draft, fresh := os.path.join(scratch, "config.yaml"))
        old, new = load_config(path), load_config(fresh)
    changed = differences(*(identity(to_plain(config), None, {}) for config in (old, new)))
    if changed := changed + ["preprocess"] * (old.preprocess != new.preprocess):
        message = f"{path} differs from this run's config, in {', '.join(changed)}."
        if is_source:
            raise DetcliError(message, "it is also --config, so it is not replaced: edit it, or use another --output.")
        lead = "cannot resume: " * (mode == "resume")
        raise DetcliError(lead + message, f"--overwrite replaces it, and --config {path} uses it.")


def _check_photos(photos: PhotoSet, save_inputs: bool) -> None:
    if left_out := photos.left_out():
        listed = ", ".join(left_out[:3]) + ", ..." * (len(left_out) > 3)
        terminal.warn(f"subfolders, hidden photos and formats that cannot be read are left out: {listed}")
    if odd := next((name for name in photos.ids if save_inputs and re.search(r"\s|:=|\\", name)), None):
        terminal.warn(f'an input list cannot hold a space, := or \\ in a name. Rename photos such as "{odd}".')


def _report(draft: Draft, folder: RunFolder, quiet: bool) -> None:
    for warning in draft.warnings:
        terminal.warn(warning.message)
    if not quiet:
        for remark in draft.remarks:
            terminal.note(remark.message)
        for key, note in draft.unknown.items():
            terminal.note(f"{key}: {note.message}", "check", "bold yellow")
        terminal.note(f"{folder.config}; the tensors go to {os.path.join(folder.tensors, '')}", "config", "bold")

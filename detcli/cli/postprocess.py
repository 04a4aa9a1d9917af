"""`detcli postprocess`: the main job."""

import time
from typing import Annotated

import typer

from detcli.batch.job import Job
from detcli.cli import batch_run, options
from detcli.errors import DetcliError


def command(
    config: options.ConfigOption,
    inputs: options.InputsArgument = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The result folder, or - for JSON Lines on standard output."
        ),
    ] = None,
    formats: batch_run.FormatsOption = None,
    images: options.ImagesOption = None,
    sizes: options.SizesOption = None,
    pattern: options.PatternOption = None,
    settings: options.SetOption = None,
    annotate: batch_run.AnnotateOption = None,
    jobs: batch_run.JobsOption = None,
    engine: batch_run.EngineOption = None,
    resume: batch_run.ResumeOption = False,
    overwrite: batch_run.OverwriteOption = False,
    shard: batch_run.ShardOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    quiet: batch_run.QuietOption = False,
) -> None:
    """Turn raw output tensors into detections, and draw them on the photos."""
    started = time.monotonic()
    flags = {"output.path": output, "output.formats": formats or None, "output.annotate": annotate}
    loaded = options.config_from(config, settings, inputs, images, sizes, pattern, flags)
    mode = batch_run.choose_mode(resume, overwrite)
    batch_run.check_streaming(loaded.output.path, resume, annotate, formats)
    if annotate and not loaded.input.images:
        raise DetcliError("there are no photos to annotate.", "give --images DIR.")
    job = Job(loaded, engine, batch_run.parse_shard(shard))
    raise typer.Exit(batch_run.run_job(job, mode, started, jobs, quiet, scheduler))

"""The commands that learn selectors and use them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

import typer
from typer import Option

import tunery
from tunery.errors import log
from tunery.options.publishing import PublishOptions
from tunery.options.tuning import TuneOptions
from tunery_flows.cli.flags import Only, with_option_flags
from tunery_flows.cli.output import TextFormat, print_json, print_table
from tunery_flows.cli.parameters import STORE, Inputs, LibraryFlags, StorePath, TextFormatFlag

app = typer.Typer()
_PARAMS_WIDTH = 60
_REASONS_SHOWN = 10
_COVER_OPTIONS = ("store", "out", "providers", "batch", "dims", "share", "strict", "address", "timeout_s", "options")

Device = Annotated[str | None, Option(metavar="NAME", help="Only this device.")]
Provider = Annotated[str | None, Option(metavar="NAME", help="Only this provider.")]
Builds = Annotated[list[str] | None, Option("--build", metavar="ID", help="This build, and not the newest.")]


def _loss_rows(score: "tunery.Score") -> list[tuple[str, ...]]:
    choices = {"first choice": score.first, "better of the first two": score.better_of_two}
    return [(name, f"{one.geomean:.2%}", f"{one.p99:.1%}", f"{one.worst:.0%}") for name, one in choices.items()]


def _print_learned(learned: "tunery.Learned") -> None:
    device = f"{learned.device} (synthetic times)" if learned.synthetic else learned.device
    print(
        f"{learned.provider} on {device}, build {learned.build}: {learned.problems} problems, {learned.layers} layers"
    )
    score = learned.held_out
    if score is None:
        print("It abstained on all layers that were held out, so its loss is unknown.")
        return
    print(f"Time lost on {score.problems} problems of held-out layers, of which it abstained on {score.abstained}:")
    print_table(("", "geometric mean", "99th percentile", "worst"), _loss_rows(score))
    print(f"For {score.passed_over:.1%} the first choice has no recorded time, and the next stands in for it.")


@app.command()
def learn(
    store: StorePath = STORE,
    device: Device = None,
    provider: Provider = None,
    builds: Builds = None,
    output_format: TextFormatFlag = TextFormat.TABLE,
) -> None:
    """Fit a selector for each device and provider, keep it in the store, and report its loss on held-out layers."""
    for learned in tunery.learn(store=store, device=device, provider=provider, builds=builds or ()):
        if output_format is TextFormat.JSON:
            print_json(asdict(learned))
        else:
            _print_learned(learned)


def _named(guess: "tunery.Guess") -> str:
    return f"{guess.solver} {(guess.params or '')[:_PARAMS_WIDTH]}".strip()


def _print_predictions(predictions: Sequence["tunery.Prediction"]) -> None:
    from tunery.problems.describe import describe

    rows = []
    for one in predictions:
        device = f"{one.device} (synthetic times)" if one.synthetic else one.device
        first, second, *_ = [*map(_named, one.ranking[:2]), "", ""]
        confidence = None if one.confidence is None else f"{one.confidence:.0%}"
        shape = one.problem.op, describe(one.problem)
        rows.append((device, one.provider, *shape, first or f"none: {one.abstained}", confidence, second))
    print_table(("device", "provider", "op", "shape", "predicted", "confidence", "next"), rows)


@app.command()
@with_option_flags
def predict(
    inputs: Inputs,
    options: Annotated[TuneOptions, Only("store", "batch", "dims", "strict")],
    device: Device = None,
    provider: Provider = None,
    builds: Builds = None,
    output_format: TextFormatFlag = TextFormat.TABLE,
) -> None:
    """Rank the candidates of problems without measuring them. It needs no GPU."""
    predictions = tunery.predict(
        *inputs,
        store=options.store,
        device=device,
        provider=provider,
        builds=builds or (),
        batch=options.batch,
        dims=options.dims,
        strict=options.strict,
    )
    if output_format is TextFormat.TABLE:
        _print_predictions(predictions)
        return
    for prediction in predictions:
        fields = {name: value for name, value in vars(prediction).items() if name != "problem"}
        fields["ranking"] = [guess._asdict() for guess in prediction.ranking]
        print_json({"problem_id": prediction.problem.id, **fields})


@app.command()
@with_option_flags
def cover(
    inputs: Inputs,
    options: Annotated[TuneOptions, Only(*_COVER_OPTIONS)],
    publishing: PublishOptions,
    libraries: LibraryFlags,
    no_confirm: Annotated[bool, Option("--no-confirm", help="Do not look for a worker.")] = False,
) -> None:
    """Publish a release with predicted entries for the problems that the store lacks."""
    options = replace(options, measure=libraries.added_to(options.measure), publish=publishing)
    summary = tunery.cover(*inputs, confirm=not no_confirm, **vars(options))
    for folder in summary.folders:
        how = "a worker confirmed that they apply" if folder.confirmed else "no worker confirmed that they apply"
        counts = f"{folder.already_held} were in the store, and {len(folder.left_out)} are left out"
        log.info(
            "%s/%s: %d problems are predicted, and %s; %s",
            folder.device,
            folder.provider,
            folder.predicted,
            how,
            counts,
        )
        for sentence in folder.left_out[:_REASONS_SHOWN]:
            log.info("  %s", sentence)
    print(summary.release)

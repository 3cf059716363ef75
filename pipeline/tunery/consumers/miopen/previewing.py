"""The records that a release would hold, as user databases, for timing hipDNN's engines on top of them."""

from tunery.consumers import Draft, Preview
from tunery.consumers.miopen.parameter_choice import choose_parameters
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.records import perf_lines, write_user_db


def user_databases(draft: Draft) -> Preview | None:
    """None unless the measured MIOpen has said what it calls its user databases."""
    if "user_version" not in draft.facts:
        return None
    choice = choose_parameters(draft.races)
    target = MiopenTarget(user=True).completed(draft.facts)
    db_name = target.db_name or draft.db_name

    def files(find_key: str | None, perf_key: str | None) -> dict[str, list[str]]:
        find_db_lines = []
        if find_key in choice.records:
            find_db_lines.append(choice.find_line(find_key))
        perf_db_lines: list[str] = []
        if perf_key in choice.params:
            tuned = {solver: params for solver, params in choice.params[perf_key].items() if params}
            perf_db_lines += perf_lines({perf_key: tuned})
        perf_db_name = target.perf_db(db_name) if find_key else target.batchnorm_db(db_name)
        return {target.find_db(db_name): find_db_lines, perf_db_name: perf_db_lines}

    return Preview(files, write_user_db)

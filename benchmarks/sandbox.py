"""What the sandbox costs: for a real project's tests, and with many files to hide."""

import asyncio
import statistics
import subprocess
import sys
from pathlib import Path

from figures import Figure
from rig import Rig, medians, rig, support, timed
from steps import InstantModel, steps_ms

_PROJECT = Path(__file__).resolve().parents[1]
_SUITE = (
    f"{sys.executable} -m pytest -q -p no:cacheprovider tests/domain tests/present tests/workspace/test_previews.py"
)
_FEW, _MANY = 1500, 6000


def _in_draft_ms(place: Rig) -> float:
    """From the model's call to its result, so the draft's start counts."""
    model = InstantModel(1, _SUITE)

    async def drive() -> None:
        async with place.harness(model=model, approve="draft") as harness:
            status = await harness.run("go")
            assert [call.exit_status for call in status.calls] == [0], await harness.result(status.calls[0].id)

    asyncio.run(drive())
    return (model.asked_at[1] - model.asked_at[0]) * 1000


def _suite() -> Figure:
    with rig() as place:
        place.ws = _PROJECT

        def outside() -> None:
            subprocess.run(_SUITE, shell=True, cwd=_PROJECT, env=place.env, check=True, capture_output=True)

        both = medians([lambda: _in_draft_ms(place), lambda: timed(outside)], 5)
    return Figure("a part of Interlock's own tests in a draft, against outside", *both, "ms", 1.1)


def _hiding_ms(files: int) -> float:
    with rig() as place:
        (place.ws / "keys").mkdir()
        for number in range(files):
            (place.ws / f"keys/{number}.pem").write_text(f"fixture {number}\n")
        return statistics.median(steps_ms(place, 5, "echo hi", approve="plan"))


def measure() -> list[Figure]:
    if fault := support().draft:
        print(f"The sandbox's figures are left out. {fault}")
        return []
    name = f"a plan mode step with {_MANY:,} secret files, against {_MANY // _FEW} with {_FEW:,}"
    return [_suite(), Figure(name, _hiding_ms(_MANY), _hiding_ms(_FEW) * (_MANY // _FEW), "ms", 1.25)]

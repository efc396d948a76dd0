import random
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.experience import MacroActions

KEPT_PATH = Path(__file__).parent / "kept" / "1" / "macro-actions.json"
CARRY = (("pick", "?x1", "?x2", "left"), ("move", "?x2", "?x3"), ("drop", "?x1", "?x3", "left"))


def make_plans():
    rng, plans = random.Random(0), [[] for _ in range(8)]
    for plan in plans * 8:
        ball, (source, target) = f"ball{rng.randrange(50)}", rng.sample("abcdefg", 2)
        carry = [("pick", ball, source, "left"), ("move", source, target), ("drop", ball, target, "left")]
        plan += rng.choice([carry, carry, carry, [("charge",)], [("scan", source)]])
    return plans


def test_a_macro_has_parameters_and_constants():
    (macro,) = MacroActions.find(make_plans()).macros
    assert (macro.name, macro.parameters, macro.steps) == ("pick+move+drop", ("?x1", "?x2", "?x3"), CARRY)
    assert macro.uses == sum(step[0] == "pick" for plan in make_plans() for step in plan)
    assert macro.expand("cup", "a", "b")[1:] == [("move", "a", "b"), ("drop", "cup", "b", "left")]
    with pytest.raises(ValueError, match="takes 3 arguments"):
        macro.expand("cup")


@pytest.mark.parametrize(
    "line", ["({step})\n", "{index}: ({step})\r\n", "{index}.000: ({step}) [1.000] ; fine\n"]
)
def test_directory_of_plan_files_equals_lists_of_steps(line, tmp_path):
    (tmp_path / "domain.pddl").write_text("(define (domain errands))")
    for number, plan in enumerate(make_plans()):
        lines = [line.format(index=index, step=" ".join(step)) for index, step in enumerate(plan)]
        (tmp_path / f"{number}.plan").write_text("".join(lines), newline="")
    assert MacroActions.find(tmp_path) == MacroActions.find(make_plans())


@pytest.mark.parametrize("seed", range(3))
def test_randomly_adjacent_steps_make_no_macro(seed):
    rng = random.Random(seed)
    assert MacroActions.find([rng.choices("abcd", k=50) for _ in range(20)]).macros == ()
    plans = [list("".join(rng.choices(["abc", "d", "e", "f"], k=30))) for _ in range(20)]
    assert [macro.name for macro in MacroActions.find(plans)] == ["a+b+c"]


def test_save_and_load_round_trip(tmp_path):
    macros = MacroActions.find(make_plans())
    macros.save(tmp_path / "macros.json")
    assert MacroActions.load(tmp_path / "macros.json") == macros
    assert MacroActions.load(KEPT_PATH).macros[0].steps == CARRY


@pytest.mark.parametrize(
    ("plans", "cause"),
    [
        ([], "must not be empty"),
        ([[], []], "no steps"),
        ([7], "plan 0 must be a list of steps"),
        ([[("go", "?x")]], "an action and its objects"),
        ([[("wait", float("inf"))]], "finite"),
        ([("unstack", "a", "b"), ("putdown", "a")], "list of plans"),
        (["absent.plan"], "cannot be read"),
        (Path(__file__).parent / "kept", "no .plan"),
    ],
)
def test_invalid_plans_are_rejected(plans, cause):
    with pytest.raises(uc.UbercrunchError, match=cause):
        MacroActions.find(plans)


def test_steps_may_be_plan_file_lines():
    plans = [[f"(open door{n})", f"(pass door{n} room{n})\n", f"(close door{n})"] for n in range(25)]
    macro = MacroActions.find(plans).macros[0]
    assert macro.steps == (("open", "?x1"), ("pass", "?x1", "?x2"), ("close", "?x1"))

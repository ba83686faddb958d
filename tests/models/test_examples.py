import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out.strip().splitlines()


def test_the_typed_output_example_gets_there_on_its_fourth_attempt(capsys):
    *calls, value, spent = output_of("models_typed_output.py", capsys)
    assert len(calls) == 4 and "attempt 4" in calls[-1]
    assert (value, spent) == ("Release(version='2.0', changes=['Faster start-up'])", "450 tokens spent")


def test_the_goal_example_is_refined_once_and_reviewed_independently(capsys):
    lines = output_of("models_goal.py", capsys)
    assert [line.partition(":")[0] for line in lines[:-1]] == ["draft", "review", "refine", "review"]
    assert lines[-1] == "satisfied: True, independent: True"

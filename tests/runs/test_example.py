import subprocess
import sys
from pathlib import Path

from roster.cli import main

ROOT = Path(__file__).parents[2]


def test_the_example_waits_in_one_process_and_goes_on_in_another(tmp_path, monkeypatch):
    def example():
        return subprocess.check_output([sys.executable, ROOT / "examples" / "durable_run.py"], text=True)

    monkeypatch.chdir(tmp_path)
    first = example()
    assert "[building 1.4]" in first and "deploying" not in first
    assert main(first.partition("Run deploy? roster ")[2].split()) == 0
    second = example()
    assert "building" not in second and "[deploying app-1.4.tar.gz" in second
    assert second.endswith("The release is live.\nThe run is finished.\n")

import os
import subprocess
import sys

import pytest
import torch
from rich.table import Table

from mvp_nerfstudio import files
from mvp_nerfstudio.report import MVPError, console, exit_on_error

ODD = "a\x1b[2J\x9b\r\u202e\udcff [red]é.png"
SPELT = r"a\x1b[2J\x9b\r\u202e\udcff [red]é.png"


def test_nothing_in_a_name_is_obeyed_by_the_terminal(capsys):
    table = Table("scene")
    table.add_row(ODD)
    console.print(ODD, table)
    assert capsys.readouterr().out.count(SPELT) == 2
    with pytest.raises(SystemExit) as ended, exit_on_error():
        raise MVPError(ODD)
    assert ended.value.code == f"Error: {SPELT}"


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_ends_with_one_line(allocate):
    with pytest.raises(SystemExit, match="Error: Memory ran out"), exit_on_error():
        allocate(2**60)


def test_an_error_of_our_own_keeps_its_traceback():
    with pytest.raises(RuntimeError), exit_on_error():
        torch.zeros(2) + torch.zeros(3)


def test_a_write_clears_away_the_partial_files_of_the_dead_and_no_others(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        pass
    gone = f".a.ckpt.{files.MACHINE}-{dead.pid}.partial", f".a.ckpt.{dead.pid}.partial", ".b.00000000-1.partial"
    kept = f".a.ckpt.{files.MACHINE}-{os.getppid()}.partial", f".a.ckpt.00000000-{dead.pid}.partial", ".notes.partial"
    for name in gone + kept:
        (tmp_path / name).touch()
    os.utime(tmp_path / gone[2], (0, 0))
    files.write_json(tmp_path / "new.json", 1)
    assert {path.name for path in tmp_path.iterdir()} == {"new.json", *kept}

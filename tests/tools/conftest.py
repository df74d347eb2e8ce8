import shutil

import pytest

from npuc.tools import cli, opt
from npuc.tools.commands.demo import FOLDER as DEMO


@pytest.fixture
def digits(tmp_path, monkeypatch):
    """Works in a folder that holds the demo's files."""
    shutil.copytree(DEMO, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(main, capfd):
    def call(*arguments, status=0):
        """Standard output and standard error, once the exit status is as expected."""
        try:
            found = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            found = stop.code
        captured = capfd.readouterr()
        assert found == status, captured.err
        assert "internal fault" not in captured.err
        return captured

    return call


@pytest.fixture
def npuc_command(capfd):
    return command(cli.run, capfd)


@pytest.fixture
def npu_opt(capfd):
    return command(opt.main, capfd)

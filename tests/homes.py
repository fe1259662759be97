"""A home folder of a test's own, and the commands on its history."""

import contextlib
import json
import sqlite3

import pytest


class Home:
    def __init__(self, plimsoll, folder):
        self.plimsoll, self.folder = plimsoll, folder
        self.env = {"PLIMSOLL_HOME": folder}
        self.file = folder / "history.sqlite3"

    def run(self, *args, env=None, **options):
        return self.plimsoll.run(*args, env=self.env | (env or {}), **options)

    def json(self, *args, env=None):
        return self.plimsoll.json(*args, env=self.env | (env or {}))

    def saved(self, content):
        path = self.folder.with_suffix(".txt")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def imports(self, content, *flags):
        return self.json("runs", "import", self.saved(content), *flags)

    def exported(self, *flags):
        done = self.run("runs", "export", *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def runs(self):
        return [json.loads(line) for line in self.exported().splitlines()]

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.file, isolation_level=None)) as database:
            return database.execute(statement).fetchall()


@pytest.fixture
def home(plimsoll, tmp_path):
    return Home(plimsoll, tmp_path / "home")


@pytest.fixture
def other_home(plimsoll, tmp_path):
    return Home(plimsoll, tmp_path / "other")

"""The `talkwire` command, with the fake model in place of whichever is named."""

import talkwire.startup.models
from fakes import fake
from talkwire.cli import app

if __name__ == "__main__":
    talkwire.startup.models.find_model = lambda name: fake(clones=True)
    app(prog_name="talkwire")

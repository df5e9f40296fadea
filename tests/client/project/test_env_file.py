"""`env_file`, as people write one."""

import pytest

from cosmic.client.project.local_fields import resolved
from cosmic.protocol.errors import CosmicError

WRITTEN = """\
# a comment

export A=1
B = "two words"  # why
C='$HOME ${A} `x`'
D="line
break"
EMPTY=
MINE
BOTH=${MINE}/${B}/${NOT_SET_HERE:-else}
WINS=file
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_values_stay_text_and_env_wins(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("MINE", "here")
    (file := tmp_path / ".env").write_text(WRITTEN, encoding, newline=newline)
    assert resolved({"env_file": file, "env": {"WINS": "env"}}) == {
        "env": {
            "A": "1",
            "B": "two words",
            "C": "$HOME 1 `x`",
            "D": "line\nbreak",
            "EMPTY": "",
            "MINE": "here",
            "BOTH": "here/two words/else",
            "WINS": "env",
        }
    }


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"A=1\n\n\nB='hunter2\n", "line 4: write NAME=VALUE"),
        (b"A=1\nmy-name=hunter2\n", "line 2: write NAME=VALUE"),
        (b"NOT_SET_HERE\n", "line 1: NOT_SET_HERE is not set"),
        ("A=1\nB=é\n".encode("latin-1"), "line 2: this is not UTF-8"),
        (b"#" * (2 << 20), "over 1 MiB"),
        (b"A=hunter2\n" + b"A=${A}${A}\n" * 40, "line 19: .* passes 1 MiB"),
    ],
    ids=["quote", "name", "unset", "latin-1", "large", "doubling"],
)
def test_a_mistake_is_named_by_file_and_line_and_no_value_is_shown(tmp_path, content, said):
    (file := tmp_path / "my.env").write_bytes(content)
    with pytest.raises(CosmicError, match=f"my.env.*{said}") as caught:
        resolved({"env_file": str(file)})
    assert "hunter2" not in str(caught.value)

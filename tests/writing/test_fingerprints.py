"""What makes a function another one for `derive`, and what does not."""

import os
import subprocess
import sys
import textwrap

import pytest

import ultar_dataloader as ultar
from support import write_numbered
from ultar_dataloader.writing.derive.fingerprint import Fingerprint

SCRIPT = '''
import functools, re, threading
import numpy as np

LENGTH, PATTERN, MODEL, SEEN = 8, re.compile("a+"), None, []

def load():
    global MODEL
    MODEL = MODEL or "weights"

@functools.lru_cache
def clean(text):
    return PATTERN.sub("", text) if text in {"x", "y", "z"} else clean(text[1:])

class Tokenizer:
    size = 100

    def __init__(self):
        self.lock, self.count = threading.Lock(), 0

    def encode(self, text):
        return self._split(text) % self.size

    def _split(self, text):
        return len(text.split())

    def unused(self):
        return 1

TOKENIZER = Tokenizer()

def maker(prefix):
    calls = 0

    def tokens(samples, lower=True, *, scale):
        """Tokenize."""
        nonlocal calls
        calls += 1
        load()
        SEEN.append(MODEL)
        texts = [prefix + clean(x["txt"])[:LENGTH] for x in samples]
        return np.array([TOKENIZER.encode(text) * scale for text in texts])

    return tokens

function = functools.partial(maker("doc: "), scale=2)
'''


def fingerprint_of(script, then=""):
    names = {"__name__": "__main__"}
    exec(compile(script + textwrap.dedent(then), "script.py", "exec"), names)
    return Fingerprint.of(names["function"], None)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("* scale", "+ scale", "tokens()"),
        ("lower=True", "lower=False", "tokens()"),
        ("= 8,", "= 9,", "LENGTH"),
        ('"a+"', '"b+"', "PATTERN"),
        ('"doc: "', '"query: "', "prefix"),
        ('"z"}', '"w"}', "clean()"),
        ("text.split()", "text.split(',')", "_split()"),
        ("size = 100", "size = 200", None),
        ("scale=2", "scale=3", None),
        ("np.array", "np.sort", "tokens()"),
    ],
)
def test_other_code_or_another_bound_value_is_another_function(old, new, named):
    before, after = fingerprint_of(SCRIPT), fingerprint_of(SCRIPT.replace(old, new))
    assert before.tag != after.tag
    assert not named or repr(named) in after.differences(before)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Tokenize.", "Gives the tokens."),
        ("        load()\n", "\n        # First the model.\n        load()\n"),
        ("texts", "lines"),
        ("def tokens", "def encoded"),
        ("return 1", "return 2"),
    ],
)
def test_comments_names_and_unused_code_do_not_count(old, new):
    edited = SCRIPT.replace(old, new).replace("return tokens", f"return {new[4:]}", "def" in new)
    assert fingerprint_of(edited).tag == fingerprint_of(SCRIPT).tag


def test_the_state_that_a_call_leaves_does_not_count():
    called = fingerprint_of(SCRIPT, 'function([{"txt": "x"}]); TOKENIZER.count = 5')
    assert called == fingerprint_of(SCRIPT)


def test_each_process_finds_the_same_also_for_a_function_of_another_module(tmp_path):
    def in_process(seed):
        words = [sys.executable, "-B", tmp_path / "job.py"]
        return subprocess.check_output(words, env=os.environ | {"PYTHONHASHSEED": seed})

    (tmp_path / "tools.py").write_text(SCRIPT)
    (tmp_path / "job.py").write_text(
        f"import tools\nfrom {Fingerprint.__module__} import Fingerprint\n"
        "print(Fingerprint.of(lambda samples: tools.function(samples), None).tag)"
    )
    assert (first := in_process("1")) == in_process("2")
    (tmp_path / "tools.py").write_text(SCRIPT.replace("text.split()", "text"))
    assert in_process("1") != first


def test_the_error_names_the_change_and_a_tag_that_keeps_the_results(tmp_path):
    def labelling(label):
        return lambda samples: [{"label": label}] * len(samples)

    dataset, out = ultar.Dataset(write_numbered(tmp_path / "data", [3])), tmp_path / "out"
    with pytest.raises(ZeroDivisionError):
        dataset.derive(lambda samples: 1 / 0, out)
    dataset.derive(labelling("cat"), out)
    with pytest.raises(ultar.PackError, match=r"'label' has changed.*new folder.*tag=") as caught:
        dataset.derive(labelling("dog"), out)
    tag = str(caught.value).rpartition("tag=")[2].strip("'")
    assert dataset.derive(labelling("dog"), out, tag=tag)[0]["label"] == b"cat"
    with pytest.raises(ultar.PackError, match="another function"):
        dataset.derive(labelling("cat"), out, tag="v2")

"""The check of finished replies, against the jsonschema package."""

import json
import random
import subprocess

import pytest
from support.schemas import CHECKED_AFTERWARDS, ENFORCED, is_valid, samples
from support.server import binary

ATOMS = [None, True, False, 0, 1, 2, 2.0, 3, 4, 5, 6, 9, -1, 0.5, 1.5, 1.25, "", "a", "bb", "ab1", "éé", "abcde"]


def random_value(generator, depth=2):
    kind = generator.randrange(3) if depth else 0
    size = generator.randrange(4)
    if kind == 1:
        return [random_value(generator, generator.randrange(depth)) for _ in range(size)]
    if kind == 2:
        return {
            key: random_value(generator, generator.randrange(depth))
            for key in generator.sample(["a", "b", "n", "kids"], size)
        }
    return generator.choice(ATOMS)


def disagreements(schema, values):
    lines = "\n".join(map(json.dumps, [schema, *values]))
    result = subprocess.run([binary().with_name("schema_probe")], input=lines, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    verdicts = zip(values, result.stdout.splitlines(), strict=True)
    return [(value, verdict) for value, verdict in verdicts if (verdict == "valid") != is_valid(schema, value)]


@pytest.mark.parametrize("name", ENFORCED | CHECKED_AFTERWARDS)
def test_random_values(name):
    generator = random.Random(0)
    reordered = [{"a": None, "b": [1, 2]}, [{"a": 1, "b": 2}, {"b": 2, "a": 1}]]
    values = reordered + [random_value(generator) for _ in range(600)]
    assert disagreements((ENFORCED | CHECKED_AFTERWARDS)[name], values) == []


@pytest.mark.parametrize("sample", samples().values(), ids=samples())
def test_the_samples_own_examples(sample):
    assert disagreements(sample["schema"], [test["data"] for test in sample.get("tests", [])]) == []

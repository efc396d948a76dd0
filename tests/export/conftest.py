import json
import random

import pytest

import ubercrunch as uc

SPECIAL_SYMBOLS = ["=1+1", "'x", 'a"b', "two\nlines", "<b>&amp;", "_:x", "a,b;c", "", "-7", "@é", "\\"]


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (path := tmp_path / "written.kb").write_text(text, encoding="utf-8")
        return uc.load(path)

    return load_text


@pytest.fixture
def random_ontologies(load):
    """Few symbols, so that calls overlap, exceptions apply, and one symbol fills several parameters."""

    def generate_text(rng):
        constants, arities = ["p", "q", *map(json.dumps, rng.sample(SPECIAL_SYMBOLS, 3))], []

        def generate_block(terms):
            lines = [" ".join(rng.choices(terms, k=rng.randint(1, 3))) for _ in range(rng.randint(1, 4))]
            lines = [rng.choice(["", "", "", "! "]) + line for line in lines]
            for callee in rng.choices(range(len(arities)), k=rng.randint(0, 3)) if arities else []:
                lines.append(" ".join([f"@c{callee}", *rng.choices(terms, k=arities[callee])]))
            return lines

        lines = [f'#: relation "{rng.choice(["first", "second"])}"']
        for index in range(3):
            parameters = ["?x", "?y"][: rng.randint(0, 2)]
            body = generate_block([*constants[:3], *parameters * 2, *rng.choice([[], ["_:u", "_:v"]])])
            lines += [" ".join([f"@c{index}", *parameters, "{"]), *body, "}"]
            arities.append(len(parameters))
        return "\n".join([*lines, *generate_block([*constants, "_:u"]), *generate_block([*constants, "_:w"])])

    return lambda count: (load(generate_text(random.Random(seed))) for seed in range(count))

"""A tired agent tries seats, forms concepts of what can be sat on, and ranks the seats of another room.

It prints:

    45 experiences, legs of about 4... cm: sit down
    15 experiences, legs of about 11... cm: climb up, sit down
    chair: sit down, goodness 0.9
    bar stool: climb up, goodness 0.6
    wobbly chair: sit down, goodness 0.3
    for a goal without experience: None
"""

import random

from ubercrunch.experience import Experience, GoalConcepts

random.seed(0)


def make_seat(height: float, wobble: float) -> dict:
    legs = {f"leg{number}": {"shape": "rod", "length": height} for number in range(4)}
    supports = {("supports", leg, "top"): True for leg in legs}
    return {"wobble": wobble, "top": {"shape": "slab", "width": random.uniform(35, 50)}, **legs, **supports}


concepts = GoalConcepts()
for step in range(60):
    is_high, wobble = step % 4 == 3, random.random()
    operator = random.choice(["sit down", "climb up"]) if is_high else "sit down"
    ease = 1 if not is_high else 0.67 if operator == "climb up" else 0.1
    seat = make_seat(random.gauss(114 if is_high else 45, 3), wobble)
    concepts.learn([Experience("rest", seat, operator, goodness=ease * (1 - 0.8 * wobble))])

concepts.save("seats.json")
concepts = GoalConcepts.load("seats.json")
for concept in concepts.concepts("rest"):
    length = next(
        condition.value for condition in concept.conditions if condition.attribute.endswith(".length")
    )
    print(
        f"{concept.count} experiences, legs of about {length:.0f} cm: {', '.join(sorted(concept.operators))}"
    )

room = {"wobbly chair": make_seat(44, 0.9), "bar stool": make_seat(112, 0.1), "chair": make_seat(46, 0.1)}
for match in concepts.rank("rest", room.values()):
    print(f"{list(room)[match.position]}: {match.operator}, goodness {match.goodness:.1f}")
print("for a goal without experience:", concepts.match("keep dry", room["chair"]))

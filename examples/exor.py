"""Word problems about shapes: the second of a kind takes less search than the first.

It prints:

    A = 44 in 67 steps, then A = 84 in 29
    area(frame, 84)
      cut(frame, board, picture)
      area(board, 96)
        rectangle(board)
        width(board, 12)
          perimeter(board, 40)
          height(board, 8)
          12 is 40 / 2 - 8
    ...
      84 is 96 - 12
    no answer: unsolvable after ... steps
"""

from ubercrunch.experience import Exor

solver = Exor("""
    area(S, A) :- square(S), side(S, L), A is L ^ 2.
    area(S, A) :- circle(S), radius(S, R), A is pi * R ^ 2.
    area(S, A) :- joined(S, P, Q), area(P, B), area(Q, C), A is B + C.
    area(S, A) :- triangle(S), base(S, B), height(S, H), A is B * H / 2.
    area(S, A) :- rectangle(S), width(S, W), height(S, H), A is W * H.
    area(S, A) :- cut(S, Whole, Hole), area(Whole, B), area(Hole, C), A is B - C.
    width(S, W) :- diagonal(S, D), height(S, H), W is sqrt(D ^ 2 - H ^ 2).
    width(S, W) :- twice_as_wide(S, T), width(T, V), W is 2 * V.
    width(S, W) :- perimeter(S, P), height(S, H), W is P / 2 - H.
""")


def describe_frame(perimeter, height):
    return f"""
        cut(frame, board, picture).  rectangle(board).  rectangle(picture).
        perimeter(board, {perimeter}).  height(board, {height}).  perimeter(picture, 14).  height(picture, 3).
    """


first = solver.solve(describe_frame(30, 7), "area(frame, A)")
solver.solve([("square", "tile"), ("side", "tile", 4)], "area(tile, A)")
solver.save("shapes.json")

solver = Exor.load("shapes.json")
second = solver.solve(describe_frame(40, 8), "area(frame, A)")
print(f"{first} in {first.steps} steps, then {second} in {second.steps}")
print(second.proof)
print(solver.solve("circle(pond)", "area(pond, A)"))

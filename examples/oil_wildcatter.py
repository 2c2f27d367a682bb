"""Whether to test for oil, when to drill, and what knowing more would be worth."""

import factorlab as fl

diagram = fl.zoo.oil_wildcatter()
solution = fl.solve(diagram)
print(solution)
print(solution.to_pandas("Test"))
print(solution.to_pandas("Drill").dropna())
drilled = fl.infer(solution.network).marginal("Drill")["yes"]
print(f"The well is drilled with probability {drilled:.2f}")

blind = fl.evaluate(diagram, {"Test": "no", "Drill": "yes"})
print(f"Drilling blind is worth {blind.expected_utility:.1f}")
print(
    f"Knowing the ground would add {fl.value_of_information(diagram, 'Oil', ['Test', 'Drill']):.1f}"
)
dowser = [[0.9, 0.1], [0.2, 0.8], [0.1, 0.9]]  # says no or yes, on dry, wet and soaking ground
gain = fl.value_of_information(diagram, "Oil", ["Test", "Drill"], test=dowser)
print(f"A good dowser would add {gain:.1f}")

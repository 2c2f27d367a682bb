"""Influence diagrams from the literature."""

from factorlab.cpds.tabular import Tabular
from factorlab.models.evidence import check_count
from factorlab.models.influence import InfluenceDiagram


def oil_wildcatter() -> InfluenceDiagram:
    """Return Raiffa's wildcatter, who may pay for a seismic test before deciding to drill."""
    diagram = InfluenceDiagram()
    diagram.add("Oil", Tabular([0.5, 0.3, 0.2]), states=["dry", "wet", "soaking"])
    diagram.add_decision("Test", ["no", "yes"])
    tested = [[0.6, 0.3, 0.1, 0], [0.3, 0.4, 0.3, 0], [0.1, 0.4, 0.5, 0]]
    results = ["diffuse", "open", "closed", "untested"]
    diagram.add("Result", Tabular([[[0, 0, 0, 1]] * 3, tested]), ["Test", "Oil"], results)
    diagram.add_decision("Drill", ["no", "yes"], ["Test", "Result"])
    diagram.add_utility("Cost", [0, -10], ["Test"])
    diagram.add_utility("Payoff", [[0, -70], [0, 50], [0, 200]], ["Oil", "Drill"])
    return diagram


def pig_breeding(months: int = 4) -> InfluenceDiagram:
    """Return the pig breeder of Lauritzen and Nilsson (2001), who remembers nothing.

    In each month ``i`` but the last, the pig's ``Health{i}`` is tested, and the breeder decides
    from ``Test{i}`` alone whether to ``Treat{i}`` it, at ``Cost{i}``. Then it is sold at ``Price``.
    """
    check_count(months, "the number of months", 1)
    diagram, health = InfluenceDiagram(), ["healthy", "ill"]
    test = Tabular([[0.9, 0.1], [0.2, 0.8]])
    course = Tabular([[[0.8, 0.2], [0.9, 0.1]], [[0.1, 0.9], [0.5, 0.5]]])
    diagram.add("Health1", Tabular([0.9, 0.1]), states=health)
    for i in range(1, months):
        diagram.add(f"Test{i}", test, [f"Health{i}"], ["negative", "positive"])
        diagram.add_decision(f"Treat{i}", ["no", "yes"], [f"Test{i}"])
        diagram.add_utility(f"Cost{i}", [0, -100], [f"Treat{i}"])
        diagram.add(f"Health{i + 1}", course, [f"Health{i}", f"Treat{i}"], health)
    diagram.add_utility("Price", [1000, 300], [f"Health{months}"])
    return diagram

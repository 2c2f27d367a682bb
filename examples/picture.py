"""The README's picture: python examples/picture.py > docs/images/posterior.svg"""

import factorlab as fl

answers = ["no", "yes"]
bn = fl.BayesNet()
bn.add("Season", fl.Tabular([0.3, 0.4, 0.3]), states=["winter", "between", "summer"])
bn.add("Temperature", fl.Gaussian([2, 13, 25], [9, 9, 12]), ["Season"])
bn.add("Rain", fl.Tabular([[0.4, 0.6], [0.6, 0.4], [0.85, 0.15]]), ["Season"], answers)
bn.add("Sprinkler", fl.Tabular([[0.99, 0.01], [0.8, 0.2], [0.3, 0.7]]), ["Season"], answers)
bn.add("Humidity", fl.Gaussian([55, 85], [70, 25]), ["Rain"])
bn.add("Wet grass", fl.NoisyOr([0.9, 0.9], leak=0.01), ["Rain", "Sprinkler"], answers)
bn.add("Gas used", fl.Gaussian(60, 900, weights=[-2]), ["Temperature"])

print(fl.infer(bn, {"Wet grass": "yes", "Gas used": 35}).to_svg())

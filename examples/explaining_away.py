"""One cause of wet grass makes the other less likely, and seeing differs from doing."""

import factorlab as fl

net, wet = fl.zoo.sprinkler(), {"WetGrass": "yes"}
for story, model, evidence in [
    ("Knowing nothing", net, {}),
    ("The grass is wet", net, wet),
    ("... and the sprinkler is found on", net, wet | {"Sprinkler": "yes"}),
    ("... or we turned it on ourselves", net.do({"Sprinkler": "yes"}), wet),
]:
    print(f"{story:35} P(rain) = {fl.infer(model, evidence).marginal('Rain')['yes']:.3f}")

print("The entries that the third answer rests on most:")
print(fl.sensitivity(net, {"Rain": "yes"}, wet | {"Sprinkler": "yes"}).top(4).to_string())

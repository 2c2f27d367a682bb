"""A drug that helps every patient looks harmful, because the gravely ill get it more often."""

import factorlab as fl

net, states = fl.BayesNet(), ["no", "yes"]  # made-up numbers
net.add("Grave", fl.Tabular([0.5, 0.5]), states=states)
net.add("Drug", fl.Tabular([[0.8, 0.2], [0.2, 0.8]]), ["Grave"], states)
recovery = [[[0.2, 0.8], [0.1, 0.9]], [[0.7, 0.3], [0.6, 0.4]]]
net.add("Recovers", fl.Tabular(recovery), ["Grave", "Drug"], states)

for group in ({}, {"Grave": "no"}, {"Grave": "yes"}):
    without, given = (
        fl.infer(net, group | {"Drug": s}).marginal("Recovers")["yes"] for s in states
    )
    print(f"{group or 'Everyone'}: {given:.0%} recover with the drug, {without:.0%} without")

effect = fl.average_effect(net, "Recovers", do={"Drug": "yes"}, versus={"Drug": "no"})
print(f"Giving the drug changes the chance of recovery by {effect['yes']:+.0%}")
print("To find that from records, adjust for", fl.adjustment_sets(net, "Drug", "Recovers")[0])

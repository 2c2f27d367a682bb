"""Infer the weather from whether a colleague brings an umbrella."""

import factorlab as fl

model = fl.DBN()
moves, start = fl.Tabular([[0.8, 0.2], [0.4, 0.6]]), fl.Tabular([0.7, 0.3])
model.add("Weather", moves, [fl.prev("Weather")], states=["dry", "rain"], initial=start)
model.add("Umbrella", fl.Tabular([[0.9, 0.1], [0.2, 0.8]]), ["Weather"], states=["no", "yes"])

engine = fl.ForwardBackward(model)
week = {"Umbrella": ["no", "yes", "yes", None, "yes", "no", "no"]}
print(engine.smooth(week).to_pandas().round(3))
print("The most probable week:", *engine.mpe(week).assignment["Weather"])
print("Rain on the next three days:", engine.predict(week, 3).marginal("Weather").values[:, 1])

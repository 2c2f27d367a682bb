"""What a pig breeder loses by remembering only the latest test."""

import factorlab as fl

diagram = fl.zoo.pig_breeding(months=4)
forgetful = fl.solve(diagram)
print("With the latest test alone:", forgetful)
for name in diagram.decisions:
    print(f"  {name}:", forgetful.to_pandas(name)[name].to_dict())
print("With all earlier tests and treatments:", fl.solve(diagram.no_forgetting()))

rule = dict.fromkeys(diagram.decisions, lambda test: "yes" if test == "positive" else "no")
print(f"Treating on every positive test is worth {fl.evaluate(diagram, rule).expected_utility:.2f}")

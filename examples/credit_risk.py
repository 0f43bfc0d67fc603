"""Credit risk, on made-up loans: why accuracy misleads when bad loans are rare, and what to do."""

import numpy as np
import pandas as pd

import pgknn

random = np.random.default_rng(0)
size = 3000
loans = pd.DataFrame(
    {
        "income": random.lognormal(10.5, 0.4, size).round(),
        "amount": random.lognormal(9, 0.6, size).round(),
        "late_payments": random.poisson(0.5, size),
        "housing": random.choice(["rent", "own", "family"], size),
        "branch": random.choice(list("ABCDEFGH"), size),  # says nothing about risk
    }
)
strain = 5 * loans["amount"] / loans["income"] + 0.8 * loans["late_payments"] + (loans["housing"] == "rent")
loans["outcome"] = np.where(strain + random.logistic(size=size) > 4.8, "bad", "good")
loans.loc[random.random(size) < 0.05, "income"] = np.nan  # not every applicant says
past, new = loans[:2400], loans[2400:]

db = pgknn.connect()
credit = db.create("example_credit", past, target="outcome", k=15, replace=True)
before = credit.evaluate(new)
print(before)  # accurate, yet it misses most bad loans

# Score on both classes alike, and let pgknn learn which columns matter.
search = credit.tune(
    k=range(5, 100, 6), class_weight="balanced", feature_weights="learned", scoring="balanced_accuracy"
)
search.wait().apply()
after = credit.evaluate(new)
print(after)

print(credit.explain(new[new["outcome"] == "bad"][:1], k=7))  # the past loans behind one decision

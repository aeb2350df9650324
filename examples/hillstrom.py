"""Which e-mail should each customer get? A real one-step layout problem, from log to report.

The data is Kevin Hillstrom's MineThatData E-Mail Analytics and Data Mining Challenge (2008): 64,000
customers, each sent a men's e-mail, a women's e-mail or none, at random. It is not part of this
project. Get the CSV from the challenge, then run:

    python examples/hillstrom.py hillstrom.csv
"""

import argparse
from collections import Counter

import pyarrow as pa

import planogram

parser = argparse.ArgumentParser(description="Learn which e-mail brings each customer back.")
parser.add_argument("csv", help="Hillstrom's file, gzipped or not")
parser.add_argument("--report", default="hillstrom.html", help="the page to write")
arguments = parser.parse_args()

# The e-mail is the layout. The three columns that came after it are outcomes, not features.
log = planogram.read_log(
    arguments.csv, columns={"layout": "segment"}, outcomes=["visit", "conversion", "spend"]
)
train, test = log.split(test=0.3)
policy = planogram.train_layout(train, reward="visit")

result = planogram.evaluate(policy, test, by="channel")
print(f"Against sending at random: {result.verdict}. {result.reason}")
result.write_report(arguments.report, model=policy)

chosen = policy.predict(test)
for name, customers in Counter(chosen["predicted_layout"].to_pylist()).most_common():
    print(f"  {name}: {customers / test.n_rows:.0%} of customers")

# Beating a coin is easy. Any table of choices can be judged, so try the obvious rule as well.
rule = test.to_arrow().append_column("predicted_layout", pa.repeat("Mens E-Mail", test.n_rows))
simple = planogram.evaluate(rule, test, reward="visit")
print(f"The men's e-mail for everyone: {simple.verdict}. {simple.reason}")
print(f"Wrote {arguments.report}.")

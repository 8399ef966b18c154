import pandas as pd

from peterlite import peter

plants = pd.read_csv("seedlings.csv")

s = peter("What is the mean height_cm for each soil?", plants)
print(s.text)

s = peter("Reassign plants without the rows that have no height_cm.", plants)
print(s.changes)

s.undo()
print(len(plants), "rows")

s = peter("Draw a bar chart of the mean height_cm for each soil.", plants)
s.figures[-1].save("heights.png")
print(s.unverified)

"""Where the safe distances come from: the hardware (`measure`), and what ptxas leaves (`fit`)."""

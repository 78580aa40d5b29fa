# A closer look at one corruption: every severity on every photo.
corruption:
  names: [contrast]
  severities: [1, 2, 3, 4, 5]

attack:
  names: [pgd_linf, autoattack_linf]
  budgets: {large: {linf: 8/255}}

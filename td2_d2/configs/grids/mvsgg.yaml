# Tables 1 to 3 of MVSGG's supplement, for `td2 experiment`. Variants with an inner step tune its
# size.
variants:
  plain: {TEST.BIASES: true}
  mvsgg: &meta {META.ENABLED: true, tune: {META.ALPHA: [0.0005, 0.05]}}
  random_queries: {<<: *meta, META.STRATEGY: random}
  uniform_queries: {<<: *meta, META.STRATEGY: uniform}
  no_inner_step: {META.ENABLED: true, META.ALPHA: 0.0}
  support_50: {<<: *meta, META.SUPPORT: 0.5}
  support_70: {<<: *meta, META.SUPPORT: 0.7}
tables:
  Table 1, the query sets: [plain, random_queries, uniform_queries, mvsgg]
  Table 2, the inner step: [plain, no_inner_step, mvsgg]
  Table 3, the support set: [plain, support_50, mvsgg, support_70]

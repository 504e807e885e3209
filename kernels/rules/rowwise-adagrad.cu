// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 1;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float r0 = row_state[0];
    const float t3 = row.sum([&](float weight, float g, float* state) {
      const float w = weight;
      const float t0 = __fmul_rn(hyper[3], w);
      const float t1 = __fadd_rn(g, t0);
      const float t2 = __fmul_rn(t1, t1);
      return t2;
    });
    const float t4 = __fdiv_rn(t3, row.dim());
    const float t5 = __fadd_rn(r0, t4);
    const float t6 = __fsqrt_rn(t5);
    const float t7 = __fadd_rn(t6, hyper[1]);
    const float t8 = __fdiv_rn(hyper[0], t7);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float t9 = __fmul_rn(hyper[3], w);
      const float t10 = __fadd_rn(g, t9);
      const float t11 = __fmul_rn(t8, t10);
      const float t12 = __fsub_rn(w, t11);
      weight = t12;
    };
    row_state[0] = t5;
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 1;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float r0 = row_state[0];
    const float t0 = __fadd_rn(hyper[1], r0);
    const float t1 = __fdiv_rn(hyper[1], t0);
    const float t2 = __fsqrt_rn(t1);
    const float t3 = __fmul_rn(hyper[0], t2);
    const float t5 = row.sum([&](float weight, float g, float* state) {
      const float w = weight;
      const float t4 = __fmul_rn(g, g);
      return t4;
    });
    const float t6 = __fdiv_rn(t5, row.dim());
    const float t7 = __fadd_rn(r0, t6);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float t8 = __fmul_rn(t3, g);
      const float t9 = __fsub_rn(w, t8);
      const float t10 = hyper[2] < t9 ? t9 : hyper[2];
      const float t11 = t10 < hyper[3] ? t10 : hyper[3];
      weight = t11;
    };
    row_state[0] = t7;
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

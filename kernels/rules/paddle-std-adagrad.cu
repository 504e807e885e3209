// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 1;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float e0 = state[0];
      const float t0 = __fadd_rn(hyper[1], e0);
      const float t1 = __fdiv_rn(hyper[1], t0);
      const float t2 = __fsqrt_rn(t1);
      const float t3 = __fmul_rn(hyper[0], t2);
      const float t4 = __fmul_rn(t3, g);
      const float t5 = __fsub_rn(w, t4);
      const float t6 = hyper[2] < t5 ? t5 : hyper[2];
      const float t7 = t6 < hyper[3] ? t6 : hyper[3];
      const float t8 = __fmul_rn(g, g);
      const float t9 = __fadd_rn(e0, t8);
      state[0] = t9;
      weight = t7;
    };
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

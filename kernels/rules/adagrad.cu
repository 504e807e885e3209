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
      const float t0 = __fmul_rn(hyper[3], w);
      const float t1 = __fadd_rn(g, t0);
      const float t2 = __fmul_rn(t1, t1);
      const float t3 = __fadd_rn(e0, t2);
      const float t4 = __fmul_rn(hyper[0], t1);
      const float t5 = __fsqrt_rn(t3);
      const float t6 = __fadd_rn(t5, hyper[1]);
      const float t7 = __fdiv_rn(t4, t6);
      const float t8 = __fsub_rn(w, t7);
      state[0] = t3;
      weight = t8;
    };
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

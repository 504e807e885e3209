// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 1;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t3 = hyper[0];
    const float t4 = hyper[1];
    const float t5 = hyper[3];
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t2 = state[0];
      const float t6 = __fmul_rn(t5, t0);
      const float t7 = __fadd_rn(t1, t6);
      const float t8 = __fmul_rn(t7, t7);
      const float t9 = __fadd_rn(t2, t8);
      const float t10 = __fmul_rn(t3, t7);
      const float t11 = __fsqrt_rn(t9);
      const float t12 = __fadd_rn(t11, t4);
      const float t13 = __fdiv_rn(t10, t12);
      const float t14 = __fsub_rn(t0, t13);
      state[0] = t9;
      weight = t14;
    }, row_state);
  }
};

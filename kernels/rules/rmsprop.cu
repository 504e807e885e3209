// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 1;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t3 = hyper[0];
    const float t4 = hyper[1];
    const float t5 = hyper[2];
    const float t6 = hyper[3];
    const float t11 = __uint_as_float(0x3f800000u);
    const float t12 = __fsub_rn(t11, t4);
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t2 = state[0];
      const float t7 = __fmul_rn(t6, t0);
      const float t8 = __fadd_rn(t1, t7);
      const float t9 = __fmul_rn(t8, t8);
      const float t10 = __fmul_rn(t4, t2);
      const float t13 = __fmul_rn(t12, t9);
      const float t14 = __fadd_rn(t10, t13);
      const float t15 = __fmul_rn(t3, t8);
      const float t16 = __fsqrt_rn(t14);
      const float t17 = __fadd_rn(t16, t5);
      const float t18 = __fdiv_rn(t15, t17);
      const float t19 = __fsub_rn(t0, t18);
      state[0] = t14;
      weight = t19;
    }, row_state);
  }
};

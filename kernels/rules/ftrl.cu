// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 5;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t4 = hyper[0];
    const float t5 = hyper[1];
    const float t6 = hyper[2];
    const float t7 = hyper[3];
    const float t8 = __uint_as_float(0x3f800000u);
    const float t9 = __fdiv_rn(t8, t4);
    const float t21 = __uint_as_float(0x40000000u);
    const float t22 = __fmul_rn(t6, t21);
    const float t24 = -t5;
    const float t29 = __uint_as_float(0x00000000u);
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t2 = state[0];
      const float t3 = state[1];
      const float t10 = __fsqrt_rn(t2);
      const float t11 = __fmul_rn(t1, t1);
      const float t12 = __fadd_rn(t2, t11);
      const float t13 = __fsqrt_rn(t12);
      const float t14 = __fadd_rn(t3, t1);
      const float t15 = __fsub_rn(t13, t10);
      const float t16 = __fmul_rn(t15, t9);
      const float t17 = __fmul_rn(t16, t0);
      const float t18 = __fsub_rn(t14, t17);
      const float t19 = __fadd_rn(t13, t7);
      const float t20 = __fmul_rn(t19, t9);
      const float t23 = __fadd_rn(t20, t22);
      const float t25 = t24 < t18 ? t18 : t24;
      const float t26 = t25 < t5 ? t25 : t5;
      const float t27 = __fsub_rn(t26, t18);
      const float t28 = __fdiv_rn(t27, t23);
      const float t30 = t29 < t23 ? t28 : t0;
      state[0] = t12;
      state[1] = t18;
      weight = t30;
    }, row_state);
  }
};

// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 5;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 2;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t4 = row_state[0];
    const float t5 = row_state[1];
    const float t6 = hyper[0];
    const float t7 = hyper[4];
    const float t8 = __fmul_rn(t6, t7);
    const float t9 = __uint_as_float(0x3f800000u);
    const float t10 = __fsub_rn(t9, t8);
    const float t11 = hyper[1];
    const float t12 = hyper[2];
    const float t13 = hyper[3];
    const float t14 = __fmul_rn(t4, t11);
    const float t15 = __uint_as_float(0x1e3ce508u);
    const float t16 = __uint_as_float(0x00000000u);
    const float t17 = t14 < t15 ? t16 : t14;
    const float t18 = __fmul_rn(t5, t12);
    const float t19 = t18 < t15 ? t16 : t18;
    const float t20 = __fsub_rn(t9, t19);
    const float t21 = __fsqrt_rn(t20);
    const float t22 = __fmul_rn(t6, t21);
    const float t23 = __fsub_rn(t9, t17);
    const float t24 = __fdiv_rn(t22, t23);
    const float t25 = __fmul_rn(t13, t21);
    const float t28 = __fsub_rn(t9, t11);
    const float t33 = __fsub_rn(t9, t12);
    row_state[0] = t17;
    row_state[1] = t19;
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t2 = state[0];
      const float t3 = state[1];
      const float t26 = __fmul_rn(t0, t10);
      const float t27 = __fmul_rn(t11, t2);
      const float t29 = __fmul_rn(t28, t1);
      const float t30 = __fadd_rn(t27, t29);
      const float t31 = __fmul_rn(t1, t1);
      const float t32 = __fmul_rn(t12, t3);
      const float t34 = __fmul_rn(t33, t31);
      const float t35 = __fadd_rn(t32, t34);
      const float t36 = __fmul_rn(t24, t30);
      const float t37 = __fsqrt_rn(t35);
      const float t38 = __fadd_rn(t37, t25);
      const float t39 = __fdiv_rn(t36, t38);
      const float t40 = __fsub_rn(t26, t39);
      state[0] = t30;
      state[1] = t35;
      weight = t40;
    }, row_state);
  }
};

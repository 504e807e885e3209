// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 5;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 2;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t4 = row_state[0];
    const float t5 = row_state[1];
    const float t6 = hyper[4];
    const float t7 = hyper[0];
    const float t8 = hyper[1];
    const float t9 = hyper[2];
    const float t10 = hyper[3];
    const float t11 = __fmul_rn(t4, t8);
    const float t12 = __uint_as_float(0x1e3ce508u);
    const float t13 = __uint_as_float(0x00000000u);
    const float t14 = t11 < t12 ? t13 : t11;
    const float t15 = __fmul_rn(t5, t9);
    const float t16 = t15 < t12 ? t13 : t15;
    const float t17 = __uint_as_float(0x3f800000u);
    const float t18 = __fsub_rn(t17, t16);
    const float t19 = __fsqrt_rn(t18);
    const float t20 = __fmul_rn(t7, t19);
    const float t21 = __fsub_rn(t17, t14);
    const float t22 = __fdiv_rn(t20, t21);
    const float t23 = __fmul_rn(t10, t19);
    const float t27 = __fsub_rn(t17, t8);
    const float t32 = __fsub_rn(t17, t9);
    row_state[0] = t14;
    row_state[1] = t16;
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t2 = state[0];
      const float t3 = state[1];
      const float t24 = __fmul_rn(t6, t0);
      const float t25 = __fadd_rn(t1, t24);
      const float t26 = __fmul_rn(t8, t2);
      const float t28 = __fmul_rn(t27, t25);
      const float t29 = __fadd_rn(t26, t28);
      const float t30 = __fmul_rn(t25, t25);
      const float t31 = __fmul_rn(t9, t3);
      const float t33 = __fmul_rn(t32, t30);
      const float t34 = __fadd_rn(t31, t33);
      const float t35 = __fmul_rn(t22, t29);
      const float t36 = __fsqrt_rn(t34);
      const float t37 = __fadd_rn(t36, t23);
      const float t38 = __fdiv_rn(t35, t37);
      const float t39 = __fsub_rn(t0, t38);
      state[0] = t29;
      state[1] = t34;
      weight = t39;
    }, row_state);
  }
};

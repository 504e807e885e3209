// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 6;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 4;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t2 = row_state[0];
    const float t3 = row_state[1];
    const float t4 = row_state[2];
    const float t5 = row_state[3];
    const float t6 = hyper[0];
    const float t7 = hyper[1];
    const float t8 = hyper[2];
    const float t9 = hyper[3];
    const float t10 = hyper[4];
    const float t11 = hyper[5];
    const float t12 = __uint_as_float(0x3f800000u);
    const float t13 = __fsub_rn(t12, t5);
    const float t14 = __fsqrt_rn(t13);
    const float t15 = __fmul_rn(t6, t14);
    const float t16 = __fsub_rn(t12, t4);
    const float t17 = __fdiv_rn(t15, t16);
    const float t18 = __fmul_rn(t7, t2);
    const float t19 = __fsub_rn(t12, t7);
    const float t24 = __fmul_rn(t8, t3);
    const float t25 = __fsub_rn(t12, t8);
    const float t34 = row.sum([&](float weight, float g, float* state) {
      const float t1 = g;
      const float t20 = __fmul_rn(t19, t1);
      const float t21 = __fadd_rn(t18, t20);
      return t21;
    });
    const float t35 = row.dim();
    const float t36 = __fdiv_rn(t34, t35);
    const float t37 = row.sum([&](float weight, float g, float* state) {
      const float t1 = g;
      const float t23 = __fmul_rn(t1, t1);
      const float t26 = __fmul_rn(t25, t23);
      const float t27 = __fadd_rn(t24, t26);
      return t27;
    });
    const float t38 = __fdiv_rn(t37, t35);
    const float t39 = __fmul_rn(t4, t7);
    const float t40 = __uint_as_float(0x1e3ce508u);
    const float t41 = __uint_as_float(0x00000000u);
    const float t42 = t39 < t40 ? t41 : t39;
    const float t43 = __fmul_rn(t5, t8);
    const float t44 = t43 < t40 ? t41 : t43;
    row_state[0] = t36;
    row_state[1] = t38;
    row_state[2] = t42;
    row_state[3] = t44;
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t20 = __fmul_rn(t19, t1);
      const float t21 = __fadd_rn(t18, t20);
      const float t22 = __fmul_rn(t17, t21);
      const float t23 = __fmul_rn(t1, t1);
      const float t26 = __fmul_rn(t25, t23);
      const float t27 = __fadd_rn(t24, t26);
      const float t28 = __fsqrt_rn(t27);
      const float t29 = __fadd_rn(t28, t9);
      const float t30 = __fdiv_rn(t22, t29);
      const float t31 = __fsub_rn(t0, t30);
      const float t32 = t10 < t31 ? t31 : t10;
      const float t33 = t32 < t11 ? t32 : t11;
      weight = t33;
    }, row_state);
  }
};

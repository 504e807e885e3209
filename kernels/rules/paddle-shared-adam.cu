// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 6;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 4;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float r0 = row_state[0];
    const float r1 = row_state[1];
    const float r2 = row_state[2];
    const float r3 = row_state[3];
    const float t0 = __fsub_rn(__uint_as_float(0x3f800000u), r3);
    const float t1 = __fsqrt_rn(t0);
    const float t2 = __fmul_rn(hyper[0], t1);
    const float t3 = __fsub_rn(__uint_as_float(0x3f800000u), r2);
    const float t4 = __fdiv_rn(t2, t3);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float t5 = __fmul_rn(hyper[1], r0);
      const float t6 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[1]);
      const float t7 = __fmul_rn(t6, g);
      const float t8 = __fadd_rn(t5, t7);
      const float t9 = __fmul_rn(t4, t8);
      const float t10 = __fmul_rn(g, g);
      const float t11 = __fmul_rn(hyper[2], r1);
      const float t12 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[2]);
      const float t13 = __fmul_rn(t12, t10);
      const float t14 = __fadd_rn(t11, t13);
      const float t15 = __fsqrt_rn(t14);
      const float t16 = __fadd_rn(t15, hyper[3]);
      const float t17 = __fdiv_rn(t9, t16);
      const float t18 = __fsub_rn(w, t17);
      const float t19 = hyper[4] < t18 ? t18 : hyper[4];
      const float t20 = t19 < hyper[5] ? t19 : hyper[5];
      weight = t20;
    };
    const float t25 = row.sum([&](float weight, float g, float* state) {
      each0(weight, g, state);
      const float w = weight;
      const float t21 = __fmul_rn(hyper[1], r0);
      const float t22 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[1]);
      const float t23 = __fmul_rn(t22, g);
      const float t24 = __fadd_rn(t21, t23);
      return t24;
    });
    const float t26 = __fdiv_rn(t25, row.dim());
    const float t32 = row.sum([&](float weight, float g, float* state) {
      each0(weight, g, state);
      const float w = weight;
      const float t27 = __fmul_rn(g, g);
      const float t28 = __fmul_rn(hyper[2], r1);
      const float t29 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[2]);
      const float t30 = __fmul_rn(t29, t27);
      const float t31 = __fadd_rn(t28, t30);
      return t31;
    });
    const float t33 = __fdiv_rn(t32, row.dim());
    const float t34 = __fmul_rn(r2, hyper[1]);
    const float t35 = t34 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t34;
    const float t36 = __fmul_rn(r3, hyper[2]);
    const float t37 = t36 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t36;
    row_state[0] = t26;
    row_state[1] = t33;
    row_state[2] = t35;
    row_state[3] = t37;
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

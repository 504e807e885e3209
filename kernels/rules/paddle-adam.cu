// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 6;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 2;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float r0 = row_state[0];
    const float r1 = row_state[1];
    const float t0 = __fsub_rn(__uint_as_float(0x3f800000u), r1);
    const float t1 = __fsqrt_rn(t0);
    const float t2 = __fmul_rn(hyper[0], t1);
    const float t3 = __fsub_rn(__uint_as_float(0x3f800000u), r0);
    const float t4 = __fdiv_rn(t2, t3);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float e0 = state[0];
      const float e1 = state[1];
      const float t5 = __fmul_rn(hyper[1], e0);
      const float t6 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[1]);
      const float t7 = __fmul_rn(t6, g);
      const float t8 = __fadd_rn(t5, t7);
      const float t9 = __fmul_rn(g, g);
      const float t10 = __fmul_rn(hyper[2], e1);
      const float t11 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[2]);
      const float t12 = __fmul_rn(t11, t9);
      const float t13 = __fadd_rn(t10, t12);
      const float t14 = __fmul_rn(t4, t8);
      const float t15 = __fsqrt_rn(t13);
      const float t16 = __fadd_rn(t15, hyper[3]);
      const float t17 = __fdiv_rn(t14, t16);
      const float t18 = __fsub_rn(w, t17);
      const float t19 = hyper[4] < t18 ? t18 : hyper[4];
      const float t20 = t19 < hyper[5] ? t19 : hyper[5];
      state[0] = t8;
      state[1] = t13;
      weight = t20;
    };
    const float t21 = __fmul_rn(r0, hyper[1]);
    const float t22 = t21 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t21;
    const float t23 = __fmul_rn(r1, hyper[2]);
    const float t24 = t23 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t23;
    row_state[0] = t22;
    row_state[1] = t24;
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

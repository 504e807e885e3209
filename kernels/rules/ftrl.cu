// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 5;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t0 = __fdiv_rn(__uint_as_float(0x3f800000u), hyper[0]);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float e0 = state[0];
      const float e1 = state[1];
      const float t1 = __fsqrt_rn(e0);
      const float t2 = __fmul_rn(g, g);
      const float t3 = __fadd_rn(e0, t2);
      const float t4 = __fsqrt_rn(t3);
      const float t5 = __fadd_rn(e1, g);
      const float t6 = __fsub_rn(t4, t1);
      const float t7 = __fmul_rn(t6, t0);
      const float t8 = __fmul_rn(t7, w);
      const float t9 = __fsub_rn(t5, t8);
      const float t10 = __fadd_rn(t4, hyper[3]);
      const float t11 = __fmul_rn(t10, t0);
      const float t12 = __fmul_rn(hyper[2], __uint_as_float(0x40000000u));
      const float t13 = __fadd_rn(t11, t12);
      const float t14 = -hyper[1];
      const float t15 = t14 < t9 ? t9 : t14;
      const float t16 = t15 < hyper[1] ? t15 : hyper[1];
      const float t17 = __fsub_rn(t16, t9);
      const float t18 = __fdiv_rn(t17, t13);
      const float t19 = __uint_as_float(0x00000000u) < t13 ? t18 : w;
      state[0] = t3;
      state[1] = t9;
      weight = t19;
    };
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};

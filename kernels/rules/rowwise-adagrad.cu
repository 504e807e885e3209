// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 1;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t2 = row_state[0];
    const float t3 = hyper[0];
    const float t4 = hyper[1];
    const float t5 = hyper[3];
    const float t9 = row.sum([&](float weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t6 = __fmul_rn(t5, t0);
      const float t7 = __fadd_rn(t1, t6);
      const float t8 = __fmul_rn(t7, t7);
      return t8;
    });
    const float t10 = row.dim();
    const float t11 = __fdiv_rn(t9, t10);
    const float t12 = __fadd_rn(t2, t11);
    const float t13 = __fsqrt_rn(t12);
    const float t14 = __fadd_rn(t13, t4);
    const float t15 = __fdiv_rn(t3, t14);
    row_state[0] = t12;
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t6 = __fmul_rn(t5, t0);
      const float t7 = __fadd_rn(t1, t6);
      const float t16 = __fmul_rn(t15, t7);
      const float t17 = __fsub_rn(t0, t16);
      weight = t17;
    }, row_state);
  }
};

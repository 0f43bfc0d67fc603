-- Exact float64 distances between rows given as arrays of axes.
--
-- Postgres raises an error where a float8 overflows or underflows. Searches use plain arithmetic first, and
-- turn to the careful functions here only after such an error.

CREATE OR REPLACE FUNCTION knn._times(a float8, b float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN a = 0 OR b = 0 THEN 0
            WHEN ln(abs(a)) + ln(abs(b)) < -740 THEN 0
            WHEN ln(abs(a)) + ln(abs(b)) > 690 THEN sign(a) * sign(b) * 1e300
            ELSE a * b END;

-- a / b for values that are not negative, and 0 where b is 0.
CREATE OR REPLACE FUNCTION knn._over(a float8, b float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN a = 0 OR b = 0 THEN 0
            WHEN ln(a) - ln(b) < -740 THEN 0
            WHEN ln(a) - ln(b) > 690 THEN 1e300
            ELSE a / b END;

-- (axes - origins) * factors as shares of the largest, without those too small to matter at this power.
CREATE OR REPLACE FUNCTION knn._shrunk(axes float8[], origins float8[], factors float8[], p float8,
                            OUT largest float8, OUT shares float8[])
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    share float8;
    least_share float8 := exp(-300 / p);
BEGIN
    largest := 0;
    FOR axis IN 1 .. cardinality(axes) LOOP
        shares[axis] := knn._times(axes[axis] - origins[axis], factors[axis]);
        largest := greatest(largest, abs(shares[axis]));
    END LOOP;
    FOR axis IN 1 .. cardinality(axes) LOOP
        share := knn._over(abs(shares[axis]), largest);
        shares[axis] := CASE WHEN share >= least_share THEN share * sign(shares[axis]) ELSE 0 END;
    END LOOP;
END $$;

-- A scaled row brought to unit length. A zero row stays zero.
CREATE OR REPLACE FUNCTION knn._unit(axes float8[], centers float8[], factors float8[]) RETURNS float8[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT share / greatest(sqrt(sum(share * share) OVER ()), 1)
             FROM unnest((knn._shrunk(axes, centers, factors, 2)).shares) AS share);

-- For cosine, `query` is already scaled and of unit length.
CREATE OR REPLACE FUNCTION knn._distance(metric text, p float8, axes float8[], query float8[], centers float8[],
                              factors float8[]) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 5000 AS $$
DECLARE
    total float8 := 0;
    length float8 := 0;
BEGIN
    IF metric = 'hamming' THEN
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := total + CASE WHEN axes[axis] = query[axis] THEN 0 ELSE factors[axis] END;
        END LOOP;
    ELSIF metric = 'chebyshev' THEN
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := greatest(total, abs(axes[axis] - query[axis]) * factors[axis]);
        END LOOP;
    ELSIF metric = 'cosine' THEN
        FOR axis IN 1 .. cardinality(axes) LOOP
            length := length + ((axes[axis] - centers[axis]) * factors[axis]) ^ 2;
        END LOOP;
        IF length = 0 OR 0 = ALL (query) THEN
            RETURN 1;
        END IF;
        length := sqrt(length);
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := total + ((axes[axis] - centers[axis]) * factors[axis] / length - query[axis]) ^ 2;
        END LOOP;
        total := CASE WHEN total < 2e-28 THEN 0 ELSE total / 2 END;  -- rounding left by parallel rows
    ELSE
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := total + (abs(axes[axis] - query[axis]) * factors[axis]) ^ p;
        END LOOP;
        total := CASE p WHEN 2 THEN sqrt(total) ELSE total ^ (1 / p) END;
    END IF;
    RETURN total;
END $$;

CREATE OR REPLACE FUNCTION knn._careful_distance(metric text, p float8, axes float8[], query float8[], centers float8[],
                                      factors float8[]) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 20000 AS $$
DECLARE
    zeros float8[] := array_fill(0, ARRAY[cardinality(axes)]);
    ones float8[] := array_fill(1, ARRAY[cardinality(axes)]);
    shrunk record;
BEGIN
    IF metric = 'hamming' THEN
        RETURN knn._distance(metric, p, axes, query, centers, factors);
    ELSIF metric = 'cosine' THEN
        RETURN knn._distance(metric, p, (knn._shrunk(axes, centers, factors, 2)).shares, query, zeros, ones);
    END IF;
    shrunk := knn._shrunk(axes, query, factors, p);
    RETURN shrunk.largest * knn._distance(metric, p, shrunk.shares, zeros, zeros, ones);
END $$;

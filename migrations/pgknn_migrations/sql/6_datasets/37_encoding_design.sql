-- The design of an encoding: a vector for each row, whose pgvector distance is or resembles the dataset's.

-- SQL for about so many of the measurable rows, always the same ones, to follow FROM.
CREATE OR REPLACE FUNCTION knn._sampled_rows_sql(space knn._space, rows int) RETURNS text LANGUAGE sql STABLE
RETURN format('(SELECT * FROM %s AS stored WHERE %s ORDER BY hashtext(%s::text COLLATE "C") LIMIT %s)',
              space.relation, space.measurable, knn._id_sql(space.id), rows);

-- Of a sample of rows: each axis's median, or under cosine its centre, and the size that the largest scaled component of nine rows
-- in ten stays within. Components are float32 or float16, which have few digits to spend on an offset.
CREATE OR REPLACE FUNCTION knn._typical_axes(space knn._space, factors float8[], OUT centers float8[], OUT size float8)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    space.categories := '{}';
    EXECUTE format($query$
        WITH components AS MATERIALIZED (
            SELECT place, axis::int, value FROM (SELECT row_number() OVER (), %s FROM %s AS stored) AS sample (place, axes),
                unnest(axes) WITH ORDINALITY AS _ (value, axis)),
        medians AS MATERIALIZED (
            SELECT axis, coalesce($2[axis], percentile_disc(0.5) WITHIN GROUP (ORDER BY value)) AS center FROM components GROUP BY axis)
        SELECT (SELECT array_agg(center ORDER BY axis) FROM medians), percentile_disc(0.9) WITHIN GROUP (ORDER BY size)
        FROM (SELECT max(knn._safe_multiply(abs(value - center), $1[axis])) FROM components JOIN medians USING (axis) GROUP BY place) AS _ (size)
        $query$, knn._row_axes_sql(space), knn._sampled_rows_sql(space, greatest(least(5000 / greatest(cardinality(factors), 1), 500), 50)))
    INTO centers, size USING factors, CASE space.metric WHEN 'cosine' THEN space.centers END;
    centers := coalesce(centers, space.centers[:cardinality(factors)]);
END $$;

-- The design with one-hot axes for the n-th coded column, on which two values lie `penalty` apart, or under cosine that far from
-- the origin. The 32 commonest values get an axis each, and the rest are hashed onto as many more.
CREATE OR REPLACE FUNCTION knn._with_one_hot(design knn._encodings, space knn._space, n int, penalty float8) RETURNS knn._encodings
LANGUAGE plpgsql STABLE AS $$
DECLARE
    common bigint[];
    axes int[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT knn._category_code(%s, %s) FROM %s AS stored WHERE %s GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 33)',
                   (space.categories || space.numbers)[n], n, space.relation, space.measurable) INTO common;
    design.codes := design.codes || common[:32];
    design.first_spare := design.first_spare || cardinality(design.codes) + 1;
    design.spares := design.spares || CASE WHEN cardinality(common) > 32 THEN 32 ELSE 1 END;
    design.codes := design.codes || array_fill(NULL::bigint, design.spares[n:n]);
    axes := ARRAY[cardinality(common[:32]) + design.spares[n]];
    design.centers := design.centers || array_fill(0::float8, axes);
    design.factors := design.factors || array_fill(penalty / CASE design.operator WHEN '<->' THEN sqrt(2) WHEN '<+>' THEN 2 ELSE 1 END, axes);
    RETURN design;
END $$;

-- A lone vector is its own encoding where it can be, and a learned one is centred and scaled already. Otherwise the encoding is
-- the scaled axes, then one-hot categories, under a random projection if they are too many for pgvector.
CREATE OR REPLACE FUNCTION knn._design_encoding(description jsonb) RETURNS knn._encodings
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    space knn._space := knn._space_of(description);
    axes int := cardinality(space.factors) - 2 * cardinality(space.categories);
    -- Hamming asks of a number what every metric asks of a category: whether it is the same.
    coded_numbers int := CASE space.metric WHEN 'hamming' THEN cardinality(space.numbers) ELSE 0 END;
    factors float8[] := array_fill(0::float8, ARRAY[coded_numbers]) || space.factors[coded_numbers + 1 : axes];
    penalties float8[] := space.factors[axes + 1 : axes + cardinality(space.categories)] || space.factors[:coded_numbers];
    p float8 := CASE space.metric WHEN 'chebyshev' THEN 'Infinity' WHEN 'hamming' THEN 1 ELSE space.p END;
    is_exact boolean := p IN (1, 2);
    is_uniform boolean := factors[1] = ALL (factors);
    design knn._encodings;
    typical record;
    unit float8;
    blocks int;
BEGIN
    SELECT 'vector', axes, CASE WHEN space.metric = 'cosine' THEN '<=>' WHEN p < 1.5 THEN '<+>' ELSE '<->' END, NOT is_exact, 0, true, '{}', '{}', '{}'
    INTO design.type, design.width, design.operator, design.lossy, design.scale, design.is_copy, design.codes, design.first_spare, design.spares;
    IF space.metric = 'learned' THEN  -- g counts for nothing
        design.factors := array_fill(1, ARRAY[(space.learned -> 'dims')::int]) || array_fill(0, ARRAY[(space.learned -> 'adjusts')::boolean::int]);
        SELECT cardinality(design.factors), array_fill(0, ARRAY[cardinality(design.factors)]), 1, 1e15
        INTO design.width, design.centers, design.scale, design.max_component;
        RETURN design;
    ELSIF cardinality(space.features) = 1 AND cardinality(space.vectors) = 1 THEN
        IF space.metric = 'hamming' THEN
            EXECUTE format('SELECT ''bit'', ''<~>'', NOT ($1 AND every(%s::real[] <@ ''{0,1}'') IS NOT FALSE) FROM %s AS stored',
                           space.vectors[1], knn._sampled_rows_sql(space, 500))
            INTO design.type, design.operator, design.lossy USING is_uniform;
            RETURN design;
        ELSIF is_uniform AND axes <= 2000 AND (space.metric <> 'cosine' OR 0 = ALL (space.centers)) THEN
            design.scale := CASE WHEN space.metric = 'cosine' THEN sign(factors[1]) WHEN is_exact THEN factors[1] ELSE 0 END;
            RETURN design;
        END IF;
    END IF;

    typical := knn._typical_axes(space, factors);
    unit := coalesce(nullif(greatest(typical.size, (SELECT max(each) FROM unnest(penalties) each)), 0), 1);
    design.centers := typical.centers;
    design.factors := factors;
    FOR n IN 1 .. cardinality(penalties) LOOP
        design := knn._with_one_hot(design, space, n, penalties[n]);
    END LOOP;
    -- pgvector indexes 2,000 axes as vector and 4,000 as halfvec. Clamping keeps sums of squares finite.
    axes := cardinality(design.factors);
    blocks := CASE WHEN axes <= 4000 THEN 1 ELSE ceil(axes / 2000.0) END;
    design.type := CASE WHEN axes <= 2000 THEN 'vector' ELSE 'halfvec' END;
    design.width := ceil(axes::float8 / blocks);
    design.max_component := CASE design.type WHEN 'vector' THEN 1e15 ELSE 6e4 END / blocks;
    is_exact := is_exact AND blocks = 1 AND NOT (space.metric = 'hamming' AND space.vectors <> '{}');
    design.lossy := NOT is_exact OR 32 = ANY (design.spares);
    -- With factors from 1e-120 to 1e120, no product overflows or underflows.
    SELECT array_agg(CASE WHEN factor < 1e-120 THEN 0 ELSE least(factor, 1e120) END * ((hashint8(axis) & 2) - 1) ORDER BY axis),
           CASE WHEN is_exact AND every(given = 0 OR factor BETWEEN 1e-120 AND 1e120) AND unit BETWEEN 1e-200 AND 1e200
                THEN CASE space.metric WHEN 'cosine' THEN 1 ELSE unit END ELSE 0 END
    INTO design.factors, design.scale
    FROM unnest(design.factors) WITH ORDINALITY AS _ (given, axis), knn._safe_divide(given, unit) AS factor;
    RETURN design;
END $$;

outrider_test(cache SOURCES block_pool_test.cpp state_pool_test.cpp LIBRARIES outrider_cache)
